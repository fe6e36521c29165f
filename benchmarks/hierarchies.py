"""HSBL, the covariance model and Gibbs sampling, each against its formulas in NumPy, one patch at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

import striate
from benchmarks.common import fit_cached, fit_default_model, print_comparison, sample_held_out_patches, time_call
from striate.models.covariance import LogCovariance
from striate.runtime.threads import limit_threads, parallel_map, split_range

BASELINE_PATCH_COUNT = 20
EM_PATCH_COUNT = 200
"""The number of rounds that EM needs varies widely between patches."""


def time_baseline(function: Callable[..., Any], *columns: np.ndarray) -> tuple[float, list[Any]]:
    """Return the time per patch on one thread or on all, whichever is lower. Threaded BLAS is slower than both."""

    def time_on_threads(n_jobs: int | None) -> tuple[float, list[Any]]:
        with limit_threads(n_jobs):
            return time_call(
                lambda: parallel_map(lambda case: function(*case), zip(*columns, strict=True)), 1, warm=False
            )

    seconds, results = min(time_on_threads(1), time_on_threads(None), key=lambda timing: timing[0])
    return seconds / len(results), results


def run_direct_em(model: striate.HSBL, x: np.ndarray, v: np.ndarray, target_objective: float) -> int:
    """Run EM with backtracking proximal steps from v. Return the number of rounds needed for `target_objective`."""
    A, B, bias, penalty = (np.asarray(a, float) for a in (model.bases_, model.pooling_, model.bias_, model.sparsity))
    scaling = 2 / np.sum(B * B, axis=1)
    step_size = 0.1
    for rounds in range(200):
        gamma = np.exp(bias + v @ B)
        factor = cho_factor((A.T * gamma) @ A + model.noise_variance_ * np.eye(len(x)))
        solved = cho_solve(factor, A.T)
        evidence = np.log(factor[0].diagonal()).sum() + 0.5 * (x @ cho_solve(factor, x) + len(x) * np.log(2 * np.pi))
        if evidence + penalty * np.abs(v).sum() <= target_objective:
            return rounds
        energy = (gamma * (x @ solved)) ** 2 + gamma - gamma**2 * np.sum(A.T * solved, axis=0)

        def compute_cost(point: np.ndarray, energy: np.ndarray = energy) -> float:
            z = bias + point @ B
            return 0.5 * np.sum(z + energy * np.exp(-z)) + penalty * np.abs(point).sum()

        for _ in range(10):
            gradient = 0.5 * B @ (1 - energy * np.exp(-bias - v @ B))
            current_cost = compute_cost(v)
            for _ in range(30):
                trial = v - step_size * scaling * gradient
                trial = np.sign(trial) * np.maximum(np.abs(trial) - step_size * scaling * penalty, 0)
                if compute_cost(trial) <= current_cost:
                    v = trial
                    step_size *= 1.3
                    break
                step_size /= 2
    return rounds


def benchmark_hsbl(label: str, model: striate.HSBL, X: np.ndarray) -> None:
    seconds, V = time_call(lambda: model.transform(X), 3)
    hierarchy = model.build_hierarchy(model.get_state(float))
    rows = X[:EM_PATCH_COUNT].astype(float)
    # The direct form has the same starting point, and stops within 0.01 nat of striate's objective.
    summary = hierarchy.likelihood.summarize_rows(rows)
    causes = V[:EM_PATCH_COUNT].astype(float)
    target_objectives = (
        hierarchy.compute_marginal(summary, causes)[0] + model.sparsity * np.abs(causes).sum(axis=1) + 0.01
    )
    starts = hierarchy.initialize_causes(summary)
    baseline_seconds, rounds = time_baseline(partial(run_direct_em, model), rows, starts, target_objectives)
    print_comparison(
        f"HSBL {label}, per patch",
        seconds / len(X),
        "direct",
        baseline_seconds,
        f"It took {np.mean(rounds):.0f} rounds.",
    )


def compute_direct_gradient(B: np.ndarray, W: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh((B.T * (y @ W)) @ B)
    c = x @ vectors
    half_gap = (values[:, None] - values) / 2 + 1e-20
    P = B @ vectors
    H = np.outer(c, c) * np.exp(-(values[:, None] + values) / 2) * np.sinh(half_gap) / half_gap
    return W @ (0.5 * np.sum(B * B, axis=1) - 0.5 * np.sum(P @ H * P, axis=1))


def benchmark_covariance(model: striate.CovarianceModel, X: np.ndarray) -> None:
    B = model.bases_
    W = model.pooling_
    Y = model.transform(X)
    baseline_seconds, exact = time_baseline(
        partial(compute_direct_gradient, B, W), X[:BASELINE_PATCH_COUNT], Y[:BASELINE_PATCH_COUNT]
    )
    for depth in (model.depth, model.depth + 4):
        log_covariance = LogCovariance(B, W, model.sparsity, depth)
        seconds, parts = time_call(
            lambda log_covariance=log_covariance: parallel_map(
                lambda rows: log_covariance.compute_marginal(X[rows], Y[rows])[1], split_range(len(X), 100)
            )
        )
        errors = np.linalg.norm(parts[0][:BASELINE_PATCH_COUNT] - exact, axis=1) / np.linalg.norm(exact, axis=1)
        note = f"Relative error: median {np.median(errors):.0e}, largest {errors.max():.0e}."
        print_comparison(
            f"covariance gradient, depth {depth}, per patch", seconds / len(X), "eigh", baseline_seconds, note
        )


def run_direct_sweeps(model: striate.SpikeSlabMRF, x: np.ndarray, n_sweeps: int) -> float:
    """Run Gibbs sweeps with rank-one updates of C⁻¹. Return the final number of active units."""
    A = model.bases_.astype(float)
    J = model.couplings_.astype(float)
    rng = np.random.default_rng(0)
    z = np.zeros(len(A))
    inverse = np.eye(len(x)) / model.noise_variance_
    for _ in range(n_sweeps):
        for i, threshold in enumerate(rng.logistic(size=len(A))):
            change = 1 - 2 * z[i]
            w = inverse @ A[i]
            a = change * model.slab_variances_[i]
            determinant_ratio = 1 + a * (A[i] @ w)
            log_ratio = 0.5 * (a * (x @ w) ** 2 / determinant_ratio - np.log(determinant_ratio))
            if log_ratio + change * (J[i] @ z + model.bias_[i]) > threshold:
                z[i] += change
                inverse -= np.outer(a / determinant_ratio * w, w)
    return z.sum()


def benchmark_gibbs(model: striate.SpikeSlabMRF, X: np.ndarray) -> None:
    rows = np.tile(X[:BASELINE_PATCH_COUNT], (26, 1))  # Both sides get the same patches, on which the cost depends.
    n = model.n_sweeps
    seconds, _ = time_call(lambda: model.coefficients(rows), 3)
    baseline_seconds, active = time_baseline(
        partial(run_direct_sweeps, model, n_sweeps=n), X[:BASELINE_PATCH_COUNT].astype(float)
    )
    note = f"{np.mean(active):.0f} active units."
    print_comparison("Gibbs sweep, 144×288", seconds / len(rows) / n, "direct", baseline_seconds / n, note)


def main(data: Path) -> None:
    kyoto = data / "kyoto"

    def fit_in_144_dimensions(name: str, estimator: striate.HSBL | striate.SpikeSlabMRF) -> tuple:
        model = striate.ImageModel(estimator.set_params(random_state=0), 16, striate.Whitener(n_components=144))
        model = fit_cached(name, model, kyoto)
        return model.estimator_, model.preprocess(sample_held_out_patches(model, kyoto, 1000))

    benchmark_hsbl("144×144, orthogonal", *fit_in_144_dimensions("hsbl-144", striate.HSBL(n_units=144)))
    benchmark_hsbl(
        "144×288",
        *fit_in_144_dimensions("hsbl-288", striate.HSBL(288, 144, noise_variance=0.1, batch_size=100, n_steps=500)),
    )
    benchmark_gibbs(*fit_in_144_dimensions("mrf-288", striate.SpikeSlabMRF(288, batch_size=250, n_steps=500)))
    model = fit_default_model("covariance", kyoto)
    benchmark_covariance(model.estimator_, model.preprocess(sample_held_out_patches(model, kyoto, 1000)))
