"""The learning rule for the density components B and the bias b₀ of HSBL and density components.

    ∇B = v rᵀ     ∇b₀ = r

`inference.hierarchy` defines the symbols. The row norms of B are fixed, because v would otherwise shrink while B
grew. The first row is the longest and starts uniform, because overall contrast varies most.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from striate._validation import check_count, check_positive
from striate.models.inference.hierarchy import Hierarchy, LevelLikelihood
from striate.models.stages import cause_prior, dictionary
from striate.runtime.arrays import Array, asarray_like, get_namespace
from striate.solvers.linalg import dot_rows, normalize_rows, step_on_sphere
from striate.training import Metrics, State, Step, TrainingStage

POWER_DRAWS = 512
"""The number of draws from each component of the prior that estimate its mean square."""

_LEARNING_RATE = 0.15
_VARIANCE_DECAY_EXPONENT = -1.8
_TAIL_VARIANCE = 0.2  # The shortest components together add this variance to z, however many there are.


def check_component_parameters(n_units: int, sparsity: float, n_importance_samples: int) -> None:
    """Raise InvalidInputError if one of these constructor arguments is invalid."""
    check_count("n_units", n_units)
    check_positive("sparsity", sparsity)
    check_count("n_importance_samples", n_importance_samples)


def estimate_component_memory(n_units: int) -> float:
    """Return the bytes of the matrices over pairs of causes."""
    return 32.0 * n_units**2


def initialize_components(n_units: int, n_bases: int, bias: float, scale: float, rng: np.random.Generator) -> State:
    """Return random B and uniform b₀. A change of `scale` in z multiplies a coefficient's variance by e."""
    components = rng.standard_normal((n_units, n_bases))
    components[0] = 1
    variances = np.maximum(np.arange(1, n_units + 1) ** _VARIANCE_DECAY_EXPONENT, _TAIL_VARIANCE / n_units)
    norms = np.sqrt(n_bases * variances) * scale
    return {"pooling": norms[:, None] * normalize_rows(components), "bias": np.full(n_bases, bias)}


@dataclass(frozen=True, kw_only=True)
class ComponentStage(TrainingStage):
    """Trains B and b₀, and fits the prior over the causes."""

    name: str = "components"
    learning_rate: float = _LEARNING_RATE
    shard_size: int = 250
    introduced_parameters: tuple[str, ...] = ("pooling", "bias", *cause_prior.CAUSE_PRIOR_PARAMETERS)
    sparsity: float

    @abstractmethod
    def build_likelihood(self, state: State) -> LevelLikelihood:
        """Return p(x | z) for the parameters in `state`."""

    def compute_level_gradient(self, hierarchy: Hierarchy, summary: Array, z: Array, r: Array) -> Array:
        """Return the gradient with respect to z that B and b₀ follow. By default it is the exact one, `r`."""
        return r

    def compute_bases_statistics(self, hierarchy: Hierarchy, summary: Array, z: Array) -> State:
        """Return "bases_gradient", summed over the rows, if the stage also trains the bases."""
        return {}

    def convert_state(self, state: State) -> State:
        return dictionary.finalize_dictionary(state) | cause_prior.initialize_cause_prior(
            state["pooling"], state["power"]
        )

    def prepare(self, state: State, step: Step) -> tuple[Hierarchy, cause_prior.TrainingPrior | None]:
        hierarchy = Hierarchy(state, self.sparsity, self.build_likelihood(state))
        return hierarchy, cause_prior.build_training_prior(state, hierarchy.solver.metric)

    def compute_statistics(
        self, shared: tuple[Hierarchy, cause_prior.TrainingPrior | None], batch: Array, step: Step, shard: int
    ) -> State:
        xp = get_namespace(batch)
        hierarchy, prior = shared
        likelihood = hierarchy.likelihood
        X = batch[:, 0]
        summary = likelihood.summarize_rows(X)
        v = hierarchy.approximate_causes(summary)
        z = hierarchy.compute_levels(v)
        cost, energy = likelihood.compute_expectations(summary, z)
        _, r = likelihood.compute_m_step_cost(energy, z)
        sums = cause_prior.compute_cause_statistics(prior, X, v, r @ hierarchy.B.T, self.sparsity)
        sums |= self.compute_bases_statistics(hierarchy, summary, z)
        r = self.compute_level_gradient(hierarchy, summary, z, r)
        return sums | {
            "pooling_gradient": v.T @ r,
            "bias_natural_gradient": xp.sum(r, axis=0) / likelihood.information,
            "objective": xp.sum(cost) + self.sparsity * xp.sum(xp.abs(v)),
            "active": asarray_like(xp.sum(v != 0), v),
        }

    def update(self, state: State, shared: object, means: State, step: Step) -> tuple[State, Metrics]:
        B = state["pooling"]
        xp = get_namespace(B)
        norms = xp.sqrt(dot_rows(B, B))[:, None]
        # A long component rotates more slowly, so that noise in its direction changes z no more than for a short one.
        angles = step.learning_rate / xp.sqrt(norms / xp.min(norms))
        bias_rate = 0.5 * step.learning_rate / _LEARNING_RATE
        updated = {
            "pooling": norms * step_on_sphere(normalize_rows(B), means["pooling_gradient"], angles),
            "bias": state["bias"] - bias_rate * xp.clip(means["bias_natural_gradient"], -1.0, 1.0),
        }
        updated |= cause_prior.update_cause_prior(state, means, step) | dictionary.update_bases(state, means, step)
        return state | updated, {name: means[name] for name in ("objective", "active")}
