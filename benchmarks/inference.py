"""The non-negative QP against SPAMS, and a training step against its matrix products."""

from pathlib import Path

import numpy as np
import spams

import striate
from benchmarks.common import (
    MODEL_CACHE_DIRECTORY,
    THREAD_COUNT,
    create_step_runner,
    fit_default_model,
    fit_paper_size_model,
    print_comparison,
    sample_held_out_patches,
    time_call,
)

RELEASE_MODEL_PATH = MODEL_CACHE_DIRECTORY / "kyoto-0.1.0.npz"
"""The default model of `striate fit` 0.1.0 on Kyoto, whose bases include near-duplicates. Optional."""
DUPLICATE_COUNT = 13


def compute_kkt_violation(A: np.ndarray, b: np.ndarray, Y: np.ndarray) -> float:
    gradient = Y @ A + b
    return float(np.max(np.where(Y > 0, np.abs(gradient), -gradient).max(axis=1) / np.abs(b).max(axis=1)))


def compare_with_spams(
    label: str, A: np.ndarray, energies: np.ndarray, sparsity: float = 1.0, solver: str = "auto"
) -> None:
    b = sparsity - energies
    Q = np.asfortranarray(A)
    q = np.asfortranarray(energies.T)
    # In Gram form SPAMS takes only the signals' shape and norms, and stops early if those are small.
    signals = np.full(q.shape, 1e3, order="F")
    repeats = 3 if len(A) > 200 else 21
    baseline_seconds, reference = time_call(
        lambda: spams.lasso(signals, Q=Q, q=q, lambda1=sparsity, pos=True, numThreads=THREAD_COUNT), repeats
    )
    seconds, Y = time_call(lambda: striate.solve_nonnegative_qp(A, b, tol=1e-5, solver=solver), 5 * repeats)
    violations = (
        f"Violation {compute_kkt_violation(A, b, Y):.0e} and {compute_kkt_violation(A, b, reference.toarray().T):.0e}"
    )
    print_comparison(
        label, seconds, "SPAMS", baseline_seconds, f"{violations}; {np.count_nonzero(Y) / len(Y):.0f} non-zeros."
    )


def build_problem(B: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return A and the energies of the single-layer QP, in float64."""
    B = B.astype(float)
    return (B @ B.T) ** 2, (rows @ B.T) ** 2


def add_near_duplicates(B: np.ndarray) -> np.ndarray:
    """Replace the first bases by copies of the last ones, perturbed by 10⁻⁷ to 10⁻¹."""
    noise = np.random.default_rng(0).standard_normal((DUPLICATE_COUNT, B.shape[1])) / np.sqrt(B.shape[1])
    copies = B[-DUPLICATE_COUNT:] + np.geomspace(1e-7, 1e-1, DUPLICATE_COUNT)[:, None] * noise
    return np.vstack([copies / np.linalg.norm(copies, axis=1, keepdims=True), B[DUPLICATE_COUNT:]])


def benchmark_training_step(label: str, model: striate.ImageModel, data: Path, X: np.ndarray) -> None:
    """Time late steps of a fit, including patch sampling, interleaved with their five products on the rows X."""
    run_steps = create_step_runner(model, data / "kyoto", len(model.estimator_.history_["stage"]))
    B = model.estimator_.bases_
    U = np.maximum(X @ B.T, 0)
    gram = U.T @ U
    # The joint step forms UᵀU from the much smaller YᵀY.
    factor = getattr(model.estimator_, "pooling_", U)

    def compute_products() -> tuple[np.ndarray, ...]:
        return B @ B.T, X @ B.T, factor.T @ factor, gram @ B, U.T @ X

    times = [[time_call(job, 15)[0] for job in (lambda: run_steps(1), compute_products)] for _ in range(9)]
    step_ms, products_ms = 1e3 * np.median(times, axis=0)
    print(f"{label} step: {step_ms:.1f} ms; its products {products_ms:.1f} ms; ratio {step_ms / products_ms:.2f}")


def main(data: Path) -> None:
    def sample_rows(model: striate.ImageModel, n: int = 1000) -> np.ndarray:
        return model.preprocess(sample_held_out_patches(model, data / "kyoto", n))

    default_model = fit_default_model("outer-product", data / "kyoto")
    A, energies = build_problem(default_model.estimator_.bases_, sample_rows(default_model))
    W = default_model.estimator_.pooling_.astype(float)
    compare_with_spams("J=100, the default model", W @ A @ W.T, energies @ W.T, default_model.estimator_.sparsity)
    compare_with_spams("K=1000, the default model's bases", A, energies)
    if RELEASE_MODEL_PATH.exists():
        release_model = striate.load(RELEASE_MODEL_PATH)
        problem = build_problem(release_model.estimator_.bases_, sample_rows(release_model))
        compare_with_spams("K=1000, the default bases of 0.1.0", *problem)

    model = fit_paper_size_model(data, striate.OuterProduct(n_units=None, sparsity=1, n_steps=1000), "first-layer")
    B = model.estimator_.bases_
    rows = sample_rows(model, 10_000)
    A, energies = build_problem(B, rows)
    samples = striate.sample_images()
    sky_images = [samples[i] for i, frame in enumerate(samples.frames) if frame.path.stem in ("camera", "rocket")]
    sky_rows = model.preprocess(striate.sample_patches(sky_images, 20, 1000, random_state=0))
    compare_with_spams("K=1000, kyoto", A, energies[:1000])
    compare_with_spams("K=1000, much sky", *build_problem(B, sky_rows))
    compare_with_spams("K=1000, planted near-duplicates", *build_problem(add_near_duplicates(B), rows[:1000]))
    compare_with_spams("K=1000, feature-sign", A, energies[:1000], solver="feature-sign")
    for n in (1000, 10_000):
        b = 1 - energies[:n]
        one_thread, two_threads = (
            time_call(lambda b=b, jobs=jobs: striate.solve_nonnegative_qp(A, b, n_jobs=jobs), 15)[0] for jobs in (1, 2)
        )
        print_comparison(f"{n} rows, two threads", two_threads, "one thread", one_thread)
    benchmark_training_step("first-layer", model, data, rows[:1000])
    benchmark_training_step("default joint", default_model, data, sample_rows(default_model, 3000))
