"""Inference of the sparse causes v that set the log scale of each coefficient, in HSBL and density components.

    minimise  −log p(x | z) + λ‖v‖₁     z = b₀ + Bᵀv     r = ∂(−log p(x | z))/∂z     ∇v = Br

The state holds B, shape (n_units, n_bases), as "pooling" and b₀ as "bias". Each model supplies p(x | z) as a
`LevelLikelihood`.
"""

from functools import partial
from typing import Protocol

import numpy as np

from striate.io.fitted_state import ArraySpec
from striate.models.inference.cause_priors import CAUSE_PRIOR_SPECS, build_cause_prior
from striate.models.inference.contrast import initialize_contrast_cause
from striate.runtime.arrays import Array, get_namespace, matmul
from striate.solvers.importance import estimate_log_evidence
from striate.solvers.linalg import dot_rows
from striate.solvers.proximal import ProximalNewtonSolver
from striate.solvers.seeds import compute_row_seeds
from striate.training import State

HIERARCHY_SPECS = CAUSE_PRIOR_SPECS | {
    "bases": ArraySpec(("n_bases", "n_features")),
    "pooling": ArraySpec(("n_units", "n_bases")),
    "bias": ArraySpec(("n_bases",)),
    "power": ArraySpec((), positive=True),
}
MAX_LOG_LEVEL = 30.0
"""The bound on the causes' contribution to a log variance, which keeps variances finite in float32."""

_M_STEP_ITERATIONS = 4
_MIN_MARGINAL_ITERATIONS = 12


class LevelLikelihood(Protocol):
    """p(x | z), in the form that EM needs."""

    information: float
    """The Fisher information about z in one coefficient that is known exactly."""
    training_em_rounds: int
    """The number of EM rounds of the approximate inference in a training step."""
    max_level: float
    """The upper bound on Bᵀv."""
    tol: float
    """The KKT tolerance of inference, in the units of `ProximalNewtonSolver.solve`."""

    def summarize_rows(self, X: Array) -> Array:
        """Return the part of the E-step that does not depend on z, with one row per row of X."""

    def compute_expectations(self, summary: Array, z: Array) -> tuple[Array, Array]:
        """The E-step: return −log p(x | z) for each row, and the expected energy of each coefficient."""

    def compute_information_fractions(self, summary: Array, z: Array) -> Array:
        """Return the fraction of `information` that x provides about each level."""

    def compute_m_step_cost(self, energy: Array, z: Array) -> tuple[Array, Array]:
        """Return each row's expected cost given the coefficients' energies, and its gradient r."""

    def estimate_contrast_level(self, summary: Array, bias: Array) -> Array:
        """Return the uniform change of z from `bias` that approximately matches the contrast of each row."""

    def compute_powers(self, z: np.ndarray) -> np.ndarray:
        """Return the expected mean square of x for each row of levels."""


class Hierarchy[Likelihood: LevelLikelihood]:
    """The prior over causes, combined with a likelihood."""

    def __init__(self, state: State, sparsity: float, likelihood: Likelihood) -> None:
        self.B = state["pooling"]
        self.bias = state["bias"]
        self.sparsity = sparsity
        self.likelihood = likelihood
        self.solver = ProximalNewtonSolver(likelihood.information * self.B @ self.B.T, sparsity)
        self.prior = build_cause_prior(state, sparsity, self.solver.metric)

    def compute_levels(self, v: Array) -> Array:
        """Return z for each row of causes."""
        z = get_namespace(v).clip(matmul(v, self.B, parallel=False), -MAX_LOG_LEVEL, self.likelihood.max_level)
        z += self.bias
        return z

    def compute_marginal(self, summary: Array, v: Array) -> tuple[Array, Array]:
        """Return −log p(x | v) and ∇v, which equals the gradient of the M-step at the same v."""
        z = self.compute_levels(v)
        cost, energy = self.likelihood.compute_expectations(summary, z)
        _, r = self.likelihood.compute_m_step_cost(energy, z)
        return cost, r @ self.B.T

    def initialize_causes(self, summary: Array) -> Array:
        """Return the causes that explain only the contrast of each row."""
        levels = self.likelihood.estimate_contrast_level(summary, self.bias)
        sums = get_namespace(summary).sum(self.B, axis=1)
        return initialize_contrast_cause(levels, sums, dot_rows(self.B, self.B) + 1e-12)

    def run_em_round(self, summary: Array, v: Array) -> Array:
        """Take one E-step and a few proximal steps. No row's objective increases."""
        _, energy = self.likelihood.compute_expectations(summary, self.compute_levels(v))

        def compute_cost(causes: Array) -> tuple[Array, Array]:
            cost, r = self.likelihood.compute_m_step_cost(energy, self.compute_levels(causes))
            return cost, r @ self.B.T

        return self.solver.take_fixed_steps(compute_cost, v, _M_STEP_ITERATIONS)

    def approximate_causes(self, summary: Array) -> Array:
        """Return v after the few EM rounds that suffice for a training step."""
        v = self.initialize_causes(summary)
        for _ in range(self.likelihood.training_em_rounds):
            v = self.run_em_round(summary, v)
        return v

    def infer_causes(self, X: Array) -> Array:
        """Return the most probable v for each row."""
        summary = self.likelihood.summarize_rows(X)
        v = self.run_em_round(summary, self.initialize_causes(summary))
        # EM converges slowly where noise hides the coefficients. Proximal steps on the marginal do not.
        return self.solver.solve(self.compute_marginal, summary, v, _MIN_MARGINAL_ITERATIONS, tol=self.likelihood.tol)

    def infer_levels(self, X: Array) -> Array:
        """Return z at the most probable v."""
        return self.compute_levels(self.infer_causes(X))

    def estimate_log_likelihood(self, X: np.ndarray, seed: int, n_importance_samples: int) -> np.ndarray:
        """Return an importance-sampled lower bound on log p(x) for each row."""
        v = self.infer_causes(X)
        summary = self.likelihood.summarize_rows(X)
        fractions = self.likelihood.compute_information_fractions(summary, self.compute_levels(v))
        curvature = np.stack([self.likelihood.information * (self.B * weights) @ self.B.T for weights in fractions])
        seeds = compute_row_seeds(X, seed)
        marginal = partial(self.compute_marginal, summary)
        return estimate_log_evidence(marginal, v, curvature, self.prior, seeds, n_importance_samples)

    def compute_powers(self, v: np.ndarray) -> np.ndarray:
        """Return the expected mean square of x for each row of causes."""
        return self.likelihood.compute_powers(self.compute_levels(v))

    def draw_levels(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw z from the prior."""
        return self.compute_levels(self.prior.draw(n_rows, rng))
