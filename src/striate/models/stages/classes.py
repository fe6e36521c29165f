"""The learning rule of `HSBLMixture`: damped Newton steps on  log Σₖ wₖ exp Lₖ.

`inference.lognormal_sources` defines the bound L and the symbols. With each row weighted by p(k | x),

    ∇b = ½(ρ − 1)     ∇Bᵢ = ½[m(ρᵢ − 1) − ΣBᵢρᵢ]     ∇F Fᵀ = I − (ρ/u)uᵀ

Every array of the state, except "mean_square", has the class as its first axis.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from striate.models.inference.lognormal_sources import (
    NEGLIGIBLE_LOG_RATIO,
    Assignment,
    LognormalSources,
    build_classes,
    infer_classes,
)
from striate.models.stages.moments import update_running_mean
from striate.runtime.arrays import Array
from striate.solvers.linalg import normalize_rows
from striate.training import Metrics, State, Step, TrainingStage

_CANDIDATE_COUNT = 2
_ITERATION_COUNT = 3
_DAMPING = 0.1
_MAX_FILTER_CHANGE = 0.3
_MIN_FREQUENCY = 1e-5
_MIN_RELATIVE_FREQUENCY = 0.3  # Of the mean. A rarer class is replaced.
_SPLITTING_INTERVAL = (0.05, 0.6)  # As fractions of the stage.
_SPLITTING_DISTANCE = 0.8  # In standard deviations of a cause.
_TINY = 1e-12


def compute_class_statistics(model: LognormalSources, assignment: Assignment, log_posterior: np.ndarray) -> State:
    """Sum the gradients and curvatures of one class over its rows, weighted by p(k | x)."""
    is_relevant = log_posterior > NEGLIGIBLE_LOG_RATIO
    weights = np.exp(log_posterior[is_relevant])
    U = assignment.sources[:, is_relevant]
    means = assignment.means[:, is_relevant]
    precisions = model.compute_cause_gains(means) * model.gains * weights
    squares = U * U + model.min_energy
    ratios = precisions * squares
    count = weights.sum()
    ratio_sums = ratios.sum(axis=1)
    return {
        "count": count,
        "ratios": ratio_sums[None],
        "squares": (squares @ weights)[None],
        "components_gradient": means @ (ratios - weights).T - model.covariance @ model.B * ratio_sums,
        "causes": (means @ weights)[None],
        "cause_products": (means * weights) @ means.T + count * model.covariance,
        "correlation": (precisions * U) @ U.T,
        "curvature": precisions @ squares.T,
    }


def step_filters(F: np.ndarray, correlation: np.ndarray, curvature: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return F after a step of the relative gradient, scaled as in Ablin, Cardoso and Gramfort (2018).

    The Hessian is taken to be block diagonal, with [[hᵢⱼ, 1], [1, hⱼᵢ]] for each pair of sources and h = `curvature`.
    """
    n_features = F.shape[1]
    gradient = correlation * (1 - np.eye(n_features, dtype=F.dtype))  # The bias sets the scale of each source.
    curvature = curvature + _TINY
    products = curvature * curvature.mT
    inflation = (1 + _DAMPING) / np.sqrt(np.minimum(products, 1))
    change = (inflation * curvature.mT * gradient - gradient.mT) / (inflation**2 * products - 1)
    size = np.sqrt(np.sum(change**2 * np.sqrt(curvature / curvature.mT), axis=(1, 2), keepdims=True) / n_features)
    return F - np.minimum(rates, _MAX_FILTER_CHANGE / (size + _TINY)) * change @ F


def compute_level_changes(state: State, averages: State) -> tuple[np.ndarray, np.ndarray]:
    """Return the Newton steps of B, shape (K, d, D), and of b, shape (K, 1, D), from the means within each class."""
    B = state["components"]
    ratios = averages["ratios"] + _TINY
    # EM alone hardly changes the scale of a cause that x determines well, so also move v's moments towards N(0, I).
    expansion = 0.5 * (averages["cause_products"] - np.eye(B.shape[1], dtype=B.dtype)) @ B
    B_change = np.clip(averages["components_gradient"] / np.maximum(ratios, 1) + expansion, -1, 1)
    bias_change = np.clip(np.log(ratios) + averages["causes"] @ B, -2, 2)
    # The log-normal tail overstates the variance of a source. Penalise that in classes that are not of low contrast.
    variances = averages["squares"] + _TINY * state["mean_square"]
    excess = np.clip(state["bias"][:, None] + 0.5 * np.sum(B * B, axis=1, keepdims=True) - np.log(variances), 0, 1)
    excess *= np.minimum(variances.mean(axis=2, keepdims=True) / state["mean_square"], 1)
    return B_change - excess * B, bias_change - excess


def split_most_frequent_class(state: State, rng: np.random.Generator) -> State:
    """Replace the rarest class and the most frequent one by two copies of the latter that differ along a cause."""
    pair = [state["frequencies"].argmin(), state["frequencies"].argmax()]
    indices = np.arange(len(state["bias"]))
    indices[pair[0]] = pair[1]
    split = {name: state[name][indices] for name in ("unmixing", "components", "bias", "frequencies")}
    B = state["components"][pair[1]]
    split["bias"][pair] += np.outer([1, -1], _SPLITTING_DISTANCE * normalize_rows(rng.standard_normal(len(B))) @ B)
    split["frequencies"][pair] = state["frequencies"][pair].mean()
    return state | split


@dataclass(frozen=True, kw_only=True)
class ClassStage(TrainingStage):
    """Trains every parameter of every class."""

    name: str = "classes"
    learning_rate: float = 0.6
    shard_size: int = 2500

    def prepare(self, state: State, step: Step) -> list[LognormalSources]:
        return build_classes(state, state["frequencies"])

    def compute_statistics(self, shared: list[LognormalSources], batch: Array, step: Step, shard: int) -> State:
        X = batch[:, 0]
        bounds, assignments = infer_classes(shared, X, _CANDIDATE_COUNT, _ITERATION_COUNT)
        totals = logsumexp(bounds, axis=0)
        parts = [
            compute_class_statistics(model, assignment, log_posterior[assignment.indices])
            for model, assignment, log_posterior in zip(shared, assignments, bounds - totals, strict=True)
        ]
        sums = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
        return sums | {"objective": -totals.sum(), "mean_square": np.sum(X * X) / X.shape[1]}

    def update(self, state: State, shared: object, means: State, step: Step) -> tuple[State, Metrics]:
        counts = means["count"][:, None, None]
        averages = {name: array / (counts + _TINY) for name, array in means.items() if np.ndim(array) == 3}
        # A class with few rows has noisy statistics, and takes a shorter step.
        rates = step.learning_rate * counts / (counts + state["bias"].shape[1] / self.batch_size)
        F = step_filters(state["unmixing"], averages["correlation"], averages["curvature"], rates)
        norms = np.linalg.norm(F, axis=2, keepdims=True)
        B_change, bias_change = compute_level_changes(state, averages)
        frequencies = state["frequencies"] + 0.2 * step.learning_rate * (means["count"] - state["frequencies"])
        frequencies += _MIN_FREQUENCY
        updated = {
            "unmixing": F / norms,
            "components": state["components"] + rates * B_change,
            "bias": state["bias"] + (rates * bias_change - 2 * np.log(norms.mT))[:, 0],
            "frequencies": frequencies / frequencies.sum(),
            "mean_square": update_running_mean(state["mean_square"], means["mean_square"], step),
        }
        start, end = _SPLITTING_INTERVAL
        may_split = step.position % 2 and start < step.position / step.stage_length < end
        if may_split and frequencies.min() < _MIN_RELATIVE_FREQUENCY * frequencies.mean():
            updated = split_most_frequent_class(updated, step.create_rng(1))
        return updated, {"objective": means["objective"]}
