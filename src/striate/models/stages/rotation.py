"""Orthogonal ICA by stochastic rotations of whitened sources.

    minimise  Σ cost(e) + Σ d·log scale     with s = F(x − μ) and e = H(s∘s)/scale²

`inference.linear_sources` defines the symbols and the state. F starts as a random whitening matrix. With ψ the
gradient of the cost with respect to s, each step rotates F against the skew-symmetric part of ψᵀS.
"""

from dataclasses import dataclass

import numpy as np

from striate.models.inference.linear_sources import compute_pool_energies, compute_sources, get_pool_sizes
from striate.models.inference.priors import LAPLACE, SourcePrior
from striate.models.stages.moments import (
    INITIALIZATION_ROWS,
    compute_nonnull_axes,
    compute_whiteness_errors,
    estimate_significant_mean,
)
from striate.runtime.arrays import Array, create_identity, get_namespace, matmul
from striate.solvers.linalg import solve_linear_system
from striate.training import Metrics, RowSource, State, Step, TrainingStage

SCALE_FITTING_ROWS = 4000
_SCALE_ITERATIONS = 30
_MIN_SCALE_FRACTION = 1e-3  # Of a source's standard deviation. Flat patches would drive the scales to zero.


def initialize_filters(axes: np.ndarray, deviations: np.ndarray | float, rng: np.random.Generator) -> State:
    """Return random filters that divide `axes` by `deviations` and rotate them, and the bases that invert them."""
    rotation = np.linalg.qr(rng.standard_normal((len(axes), len(axes))))[0]
    return {"unmixing": rotation @ (axes / deviations), "bases": rotation @ (axes * deviations)}


def initialize_white_sources(source: RowSource, rng: np.random.Generator) -> tuple[State, np.ndarray]:
    """Return a state whose sources are centred and uncorrelated, and a centred sample for fitting the scales.

    Rows that are white within sampling error are only rotated, so that the filters and bases are orthogonal.
    """
    rows = source.sample_rows(INITIALIZATION_ROWS, rng)
    mean = np.zeros(source.n_features) if source.is_centered else estimate_significant_mean(rows)
    rows = rows - mean.astype(rows.dtype)
    variances, axes = compute_nonnull_axes(rows)
    is_white = max(compute_whiteness_errors(rows, variances)) < 1
    state = initialize_filters(axes, 1.0 if is_white else np.sqrt(variances)[:, None], rng)
    return state | {"mean": mean}, rows[:SCALE_FITTING_ROWS]


def fit_scales(state: State, centered_rows: np.ndarray, prior: SourcePrior) -> np.ndarray:
    """Return the maximum-likelihood scale of each pool, by fixed-point iteration."""
    dtype = centered_rows.dtype
    energies = compute_pool_energies(state, matmul(centered_rows, state["unmixing"].T.astype(dtype)))
    scales = np.full(energies.shape[1], np.sqrt(energies.mean(dtype=np.float64)), dtype)
    min_scale = _MIN_SCALE_FRACTION * scales[0]
    sizes = get_pool_sizes(state)
    for _ in range(_SCALE_ITERATIONS):
        scaled = energies / scales**2
        ratios = np.mean(prior.compute_weight(scaled) * scaled, axis=0) / sizes
        scales = np.maximum(scales * ratios, min_scale).astype(dtype)
    return scales


def compute_rotation(correlation: Array, angle: float) -> Array:
    """Return the rotation that descends a cost with `correlation` ψᵀS, and turns a typical source by `angle`."""
    xp = get_namespace(correlation)
    skew = correlation - correlation.T
    norm = xp.sqrt(xp.sum(skew * skew) / len(skew))
    half_step = skew * (0.5 * angle / xp.where(norm > 0, norm, xp.ones_like(norm)))
    identity = create_identity(len(skew), skew)
    return solve_linear_system(identity + half_step, identity - half_step)  # The Cayley transform is orthogonal.


@dataclass(frozen=True, kw_only=True)
class RotationStage(TrainingStage):
    """Rotates the filters and bases. With `fits_scales`, it also moves each pool's scale to its optimum."""

    name: str = "rotation"
    learning_rate: float = 0.2
    shard_size: int = 1000
    prior: SourcePrior = LAPLACE
    fits_scales: bool = True

    def compute_statistics(self, shared: State, batch: Array, step: Step, shard: int) -> State:
        xp = get_namespace(batch)
        S = compute_sources(shared, batch[:, 0])
        scaled_energies = compute_pool_energies(shared, S) / shared["scales"] ** 2
        weights = self.prior.compute_weight(scaled_energies)
        gains = weights / shared["scales"] ** 2
        gradient = S * (gains @ shared["pooling"] if "pooling" in shared else gains)
        return {
            "correlation": gradient.T @ S,
            "weighted_energy": xp.sum(weights * scaled_energies, axis=0),  # Its mean is d at the optimal scale.
            "source_power": xp.sum(S * S) / S.shape[1],
            "cost": xp.sum(self.prior.compute_cost(scaled_energies)),
        }

    def update(self, state: State, shared: State, means: State, step: Step) -> tuple[State, Metrics]:
        xp = get_namespace(state["bases"])
        rotation = compute_rotation(means["correlation"], step.learning_rate)
        rotated = state | {name: matmul(rotation, state[name]) for name in ("unmixing", "bases")}
        if not self.fits_scales:
            return rotated, {"objective": means["cost"]}
        sizes = get_pool_sizes(state)
        factors = xp.clip(means["weighted_energy"] / sizes, 0.5, 2.0) ** (step.learning_rate / self.learning_rate)
        scales = xp.maximum(state["scales"] * factors, _MIN_SCALE_FRACTION * xp.sqrt(means["source_power"]))
        return rotated | {"scales": scales}, {"objective": means["cost"] + xp.sum(sizes * xp.log(state["scales"]))}
