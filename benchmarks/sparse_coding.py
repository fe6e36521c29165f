"""`SparseCoding` against SPAMS and scikit-learn, on the same rows. D=265, K=1000, batch 1000, penalty 1.5."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import spams
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode

import striate
from benchmarks.common import THREAD_COUNT, fit_paper_size_model, print_comparison, sample_held_out_patches, time_call
from striate.reproductions.protocol import split_held_out

PENALTY = 1.5


def compute_objective(B: np.ndarray, X: np.ndarray, S: np.ndarray | None = None) -> float:
    if S is None:
        estimator = striate.SparseCoding(sparsity=PENALTY)
        estimator.bases_ = B
        return -estimator.score(X)
    return float(0.5 * np.sum((X - S @ B) ** 2) + PENALTY * np.abs(S).sum()) / len(X)


def benchmark_transform(model: striate.SparseCoding, X: np.ndarray) -> None:
    B = model.bases_.astype(X.dtype)
    seconds, S = time_call(lambda: model.transform(X))
    baselines = {
        "SPAMS": lambda: spams.lasso(X.T, D=B.T, lambda1=PENALTY, numThreads=THREAD_COUNT).toarray().T,
        "scikit-learn": lambda: sparse_encode(X, B, algorithm="lasso_cd", alpha=PENALTY, n_jobs=THREAD_COUNT),
    }
    for baseline, encode in baselines.items():
        baseline_seconds, reference = time_call(encode, 3)
        note = f"Objective {compute_objective(B, X, S):.4f} and {compute_objective(B, X, reference):.4f}."
        print_comparison(f"transform, {len(X)} rows of {X.dtype}", seconds, baseline, baseline_seconds, note)


def benchmark_training(X: np.ndarray, test_rows: np.ndarray) -> None:
    """Each baseline trains for a fixed number of steps, and striate for the fewest that match its objective."""

    def train_striate(steps: int) -> np.ndarray:
        return striate.SparseCoding(1000, PENALTY, n_steps=steps, random_state=0).fit(X).bases_

    def train_spams(steps: int) -> np.ndarray:
        settings = {"K": 1000, "lambda1": PENALTY, "batchsize": 1000, "numThreads": THREAD_COUNT, "verbose": False}
        return spams.trainDL(X.T, iter=steps, **settings).T

    def train_sklearn(steps: int) -> np.ndarray:
        model = MiniBatchDictionaryLearning(
            1000, alpha=PENALTY, fit_algorithm="cd", n_jobs=THREAD_COUNT, random_state=0
        )
        for step in range(steps):
            model.partial_fit(X[1000 * step : 1000 * (step + 1)])
        return model.components_

    baselines: list[tuple[str, Callable[[int], np.ndarray], int]] = [
        ("scikit-learn", train_sklearn, 20),
        ("SPAMS", train_spams, 50),
        ("SPAMS", train_spams, 300),
    ]
    for baseline, train, baseline_steps in baselines:
        baseline_seconds, bases = time_call(lambda train=train, steps=baseline_steps: train(steps), 1, warm=False)
        target_objective = compute_objective(bases, test_rows)
        for steps in np.geomspace(10, 2560, 17).astype(int):
            seconds, bases = time_call(lambda steps=steps: train_striate(steps), 1, warm=False)
            if compute_objective(bases, test_rows) <= target_objective:
                break
        note = f"Held-out objective {compute_objective(bases, test_rows):.2f} and {target_objective:.2f}."
        print_comparison(
            f"training, {steps} steps", seconds, f"{baseline}, {baseline_steps} steps,", baseline_seconds, note
        )


def main(data: Path) -> None:
    warnings.filterwarnings("ignore", module="sklearn")
    model = fit_paper_size_model(data, striate.SparseCoding(sparsity=PENALTY, n_steps=600), "sparse-coding")
    test_rows = model.preprocess(sample_held_out_patches(model, data / "kyoto", 2000))
    for dtype in (np.float32, np.float64):
        benchmark_transform(model.estimator_, test_rows[:1000].astype(dtype))
    benchmark_training(
        model.preprocess(striate.sample_patches(split_held_out(data / "kyoto")[0], 20, 300_000, 1)), test_rows
    )
