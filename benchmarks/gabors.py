"""`fit_gabors` against a loop of SciPy fits from the same starting points, with the same analytic Jacobian."""

from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import striate
from benchmarks.common import fit_default_model, print_comparison, time_call
from striate.physiology.filter_stack import normalize_filters
from striate.physiology.gabors import compute_starting_points, get_parameter_bounds


def fit_with_scipy(target: np.ndarray, starts: np.ndarray) -> float:
    """Return the best R² over `starts`. Centring the residual and the Jacobian eliminates the baseline."""
    rows, columns = np.indices(target.shape).reshape(2, -1)

    def compute_terms(p: np.ndarray) -> tuple[np.ndarray, ...]:
        cos, sin = np.cos(p[2]), np.sin(p[2])
        u = (columns - p[0]) * cos + (rows - p[1]) * sin
        v = (rows - p[1]) * cos - (columns - p[0]) * sin
        du, dv = u * np.exp(-2 * p[4]), v * np.exp(-2 * p[5])
        envelope = np.exp(-0.5 * (u * du + v * dv))
        angle = 2 * np.pi * p[3] * u
        return u, v, du, dv, envelope * np.cos(angle), envelope * np.sin(angle)

    def compute_residual(p: np.ndarray) -> np.ndarray:
        *_, even, odd = compute_terms(p)
        residual = p[6] * even + p[7] * odd - target.ravel()
        return residual - residual.mean()

    def compute_jacobian(p: np.ndarray) -> np.ndarray:
        u, v, du, dv, even, odd = compute_terms(p)
        cos, sin = np.cos(p[2]), np.sin(p[2])
        g = p[6] * even + p[7] * odd
        quadrature = 2 * np.pi * (p[7] * even - p[6] * odd)
        dg_du, dg_dv = p[3] * quadrature - g * du, -g * dv
        pose = [sin * dg_dv - cos * dg_du, -sin * dg_du - cos * dg_dv, v * dg_du - u * dg_dv]
        jacobian = np.transpose([*pose, u * quadrature, g * u * du, g * v * dv, even, odd])
        return jacobian - jacobian.mean(axis=0)

    bounds = get_parameter_bounds(len(target))
    fits = (least_squares(compute_residual, p, compute_jacobian, bounds, ftol=1e-4, max_nfev=60) for p in starts)
    return 1 - 2 * min(fit.cost for fit in fits) / (target.var() * target.size)


def main(data: Path) -> None:
    filters = normalize_filters(fit_default_model("outer-product", data / "kyoto").basis_images_).images

    def fit_all_with_scipy() -> list[float]:
        return [fit_with_scipy(*pair) for pair in zip(filters, compute_starting_points(filters), strict=True)]

    scipy_seconds, scipy_r2 = time_call(fit_all_with_scipy, 1, warm=False)
    for n_jobs in (1, 2):
        seconds, fits = time_call(lambda n_jobs=n_jobs: striate.fit_gabors(filters, n_jobs))
        note = f"Median R² {np.median(fits.r2):.4f} and {np.median(scipy_r2):.4f}."
        print_comparison(f"1000 filters, {n_jobs} thread(s)", seconds, "the SciPy loop, on one", scipy_seconds, note)
    print(f"10,000 filters: {1e3 * time_call(lambda: striate.fit_gabors(np.tile(filters, (10, 1, 1))), 3)[0]:.0f} ms")
