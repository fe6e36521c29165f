"""Independent reference implementations that several test files use."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment


def run_python(code, **environment):
    """Run `code` in a new interpreter and return its standard output. A value of None unsets a variable."""
    variables = {name: value for name, value in (os.environ | environment).items() if value is not None}
    return subprocess.check_output([sys.executable, "-c", code], text=True, env=variables)


def normalize_rows(rows):
    """Scale each row to unit norm."""
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def estimate_gradient(function, point, step=1e-6):
    """Return the gradient of a scalar `function` at `point`, by central differences."""
    gradient = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        perturbation = np.zeros_like(point)
        perturbation[index] = step
        gradient[index] = (function(point + perturbation) - function(point - perturbation)) / (2 * step)
    return gradient


def match_rows(planted, learned):
    """Assign a learned row to each planted row. Return the absolute cosines and the learned rows' indices."""
    cosines = np.abs(normalize_rows(planted) @ normalize_rows(learned).T)
    rows, columns = linear_sum_assignment(-cosines)
    return cosines[rows, columns], columns


def compute_kkt_violation(A, b, Y):
    """Return each row's KKT violation in the non-negative QP, divided by its largest |b|."""
    gradient = Y @ A + b
    violation = np.where(Y > 0, np.abs(gradient), np.maximum(-gradient, 0)).max(axis=1)
    return violation / np.maximum(np.abs(b).max(axis=1), 1e-300)


def create_gabor(size, x, y, orientation, frequency, phase, across, along):
    """Return a Gabor patch centred at (x, y), with envelope deviations `across` and `along` its stripes."""
    rows, columns = np.indices((size, size))
    u = (columns - x) * np.cos(orientation) + (rows - y) * np.sin(orientation)
    v = (rows - y) * np.cos(orientation) - (columns - x) * np.sin(orientation)
    return np.exp(-0.5 * (u / across) ** 2 - 0.5 * (v / along) ** 2) * np.cos(2 * np.pi * frequency * u + phase)


def integrate_density(log_density, limit, n=401):
    """Integrate a density of two variables over the square [-limit, limit]²."""
    axis = np.linspace(-limit, limit, n)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return np.exp(log_density(points)).sum() * (axis[1] - axis[0]) ** 2


def skip_if_torch_is_missing(error):
    """Skip the running test if `error` comes from the absence of PyTorch, which the test extra does not install."""
    if any(isinstance(cause, ModuleNotFoundError) and cause.name == "torch" for cause in (error, error.__cause__)):
        pytest.skip("requires the torch extra")
