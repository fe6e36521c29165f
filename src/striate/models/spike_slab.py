"""The spike-and-slab Markov random field (Garrigues & Olshausen 2007).

    p(z) ∝ exp(½zᵀJz + hᵀz),  z ∈ {0, 1}ᵐ     sᵢ ~ N(0, σᵢ²) if zᵢ else 0     x = Aᵀs + noise

Training is a dictionary stage followed by stochastic EM. Gibbs sampling draws a support z for each row. J and h
then ascend the pseudo-likelihood of those supports, and the slab variances σᵢ² and A the likelihood given them.

The pseudo-likelihood does not determine how much probability lies in the field's nearly empty and nearly full phases.
Sampling therefore takes the number of active units from its distribution in training.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from striate._validation import check_count
from striate.io.fitted_state import ArraySpec
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.dictionary import build_posterior_restorer, compute_dictionary_filters, draw_observations
from striate.models.mixins import PartialFitMixin, SamplingMixin
from striate.models.registry import Preset
from striate.models.stages import dictionary
from striate.models.stages.moments import compute_averaging_rate
from striate.solvers.exchange import draw_supports
from striate.solvers.gibbs import Chains, GibbsSampler
from striate.solvers.seeds import compute_row_seeds
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_DEFAULT_NOISE_FRACTION = 0.1
_INITIAL_ACTIVITY = 0.2
_TRAINING_SWEEPS = 8
_PRIOR_SWEEPS = 200


def compute_pseudo_likelihood(Z: np.ndarray, J: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Σᵢ log p(zᵢ | the other z) for each row, and its gradient with respect to the field Jz + h."""
    field = Z @ J + h
    return np.sum(Z * field - np.logaddexp(0, field), axis=1), Z - expit(field)


def create_gibbs_sampler(state: State) -> GibbsSampler:
    """Return the sampler of p(z | x) for the parameters in `state`."""
    return GibbsSampler(
        state["bases"], state["slab_variances"], state["noise_variance"], state["couplings"], state["bias"]
    )


@dataclass(frozen=True, kw_only=True)
class CouplingStage(TrainingStage):
    """Trains J, h and the slab variances, and also A if the dictionary mode requires it."""

    name: str = "couplings"
    shard_size: int = 125
    relative_cost: float = 2
    introduced_parameters: tuple[str, ...] = ("couplings", "bias", "slab_variances", "count_frequencies")
    dictionary_mode: str

    def convert_state(self, state: State) -> State:
        return dictionary.finalize_dictionary(state)

    def prepare(self, state: State, step: Step) -> GibbsSampler:
        return create_gibbs_sampler(state)

    def compute_statistics(self, shared: GibbsSampler, batch: np.ndarray, step: Step, shard: int) -> State:
        X = batch[:, 0]
        seeds = step.create_rng(1, shard).integers(2**63, size=len(X), dtype=np.uint64)
        chains = shared.run(X, seeds, np.ones(_TRAINING_SWEEPS))
        Z = chains.support
        S = chains.code
        pseudo_likelihood, residual = compute_pseudo_likelihood(Z, shared.J.astype(X.dtype), shared.h.astype(X.dtype))
        sums = {
            "activity": Z.sum(axis=0),
            "count_frequencies": np.bincount(Z.sum(axis=1).astype(int), minlength=Z.shape[1] + 1).astype(X.dtype),
            "residual": residual.sum(axis=0),
            "bernoulli_variance": np.sum((Z - residual) * (1 - Z + residual), axis=0),
            "residual_products": residual.T @ Z,
            "energy": np.sum(S * S, axis=0) + chains.covariance.diagonal(),
            "objective": np.sum(chains.cost - pseudo_likelihood),
        }
        if dictionary.should_learn_bases(self.dictionary_mode, shared.A):
            sums["bases_gradient"] = (S.T @ S + chains.covariance) @ shared.A.astype(X.dtype) - S.T @ X
        return sums

    def update(self, state: State, shared: GibbsSampler, means: State, step: Step) -> tuple[State, Metrics]:
        activity = means["activity"]
        # Centring z in the gradient stops the couplings from compensating for an error in the bias.
        gradient = means["residual_products"] - np.outer(means["residual"], activity)
        gradient = gradient + gradient.T
        np.fill_diagonal(gradient, 0)
        coupling_step = 0.1 * step.learning_rate * len(activity) ** 0.5 * gradient / (np.linalg.norm(gradient) + 1e-20)
        newton_step = np.clip(means["residual"] / (means["bernoulli_variance"] + 0.01), -1, 1)
        rate = 0.3 * step.learning_rate
        slab = state["slab_variances"]
        slab = slab + rate * (means["energy"] - activity * slab) / (activity + 0.01)
        frequencies = state.get("count_frequencies", means["count_frequencies"])
        updated = {
            "count_frequencies": frequencies
            + compute_averaging_rate(step) * (means["count_frequencies"] - frequencies),
            "couplings": state["couplings"] + coupling_step,
            "bias": state["bias"] + rate * newton_step - coupling_step @ activity,
            "slab_variances": np.maximum(slab, 1e-3 * state["noise_variance"]),
        }
        metrics = {"objective": means["objective"], "active": activity.sum()}
        return state | updated | dictionary.update_bases(state, means, step), metrics


class SpikeSlabMRF(PartialFitMixin, SamplingMixin, BaseModel):
    """A code with exact zeros, and learned couplings between the bases that are active together.

    `transform` returns the code at the most probable support z that annealing finds, and `coefficients` the
    posterior mean. p(z) has no known normaliser, so there is no `score_samples`; `score` is log p(x | z) plus the
    log pseudo-likelihood of z, at that support. The rows are assumed to have zero mean.

    Parameters
    ----------
    n_bases : int, optional
        The number of bases. The default is a complete dictionary; more than the number of features is overcomplete.
    noise_variance : float, optional
        Greater than zero. A smaller value gives denser codes with less error. The default is 0.1 times the mean
        square of the rows.
    dictionary : {"auto", "ica", "learn"} or array-like of shape (n_bases, n_features)
        "ica" uses the bases of orthogonal ICA and keeps them fixed, which makes inference on white rows much
        faster. "learn" also updates the bases while the prior is trained. "auto" is "ica" for a complete
        dictionary and "learn" otherwise. An array is used unchanged.
    n_sweeps : int
        The number of Gibbs sweeps per row in `transform` and `coefficients`. The first fifth are burn-in.
    batch_size : int
        The number of rows in a training step.
    n_steps : int
        The total number of training steps.
    random_state : int or generator, optional
        The seed. The same seed gives the same model.
    n_jobs : int, optional
        The number of threads; by default, every usable CPU. The result does not depend on it.

    Attributes
    ----------
    bases_ : ndarray of shape (n_bases, n_features)
        A.
    couplings_ : ndarray of shape (n_bases, n_bases)
        J, symmetric with a zero diagonal.
    bias_ : ndarray of shape (n_bases,)
        h, the log odds that a basis is active when no other is.
    slab_variances_ : ndarray of shape (n_bases,)
        The variance of each coefficient when it is active.
    noise_variance_ : float
        The variance of the noise.
    count_frequencies_ : ndarray of shape (n_bases + 1,)
        The probability of each number of active bases, for `sample`. Absent from files of version 0.1.0.
    history_ : dict of ndarray
        "stage", "objective" and "active" (non-zero responses per row), with one entry per step.

    References
    ----------
    Garrigues, P. and Olshausen, B. A. (2007). Learning horizontal connections in a sparse coding model of natural
    images. Advances in Neural Information Processing Systems 20.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.laplace(size=(500, 4))
    >>> model = striate.SpikeSlabMRF(n_steps=20, random_state=0).fit(X)
    >>> model.couplings_.shape, bool(np.any(model.transform(X) == 0))
    ((4, 4), True)
    """

    rectify = "half"
    code_form = "spike-slab"
    array_specs: ClassVar = {
        "bases": ArraySpec(("n_bases", "n_features")),
        "couplings": ArraySpec(("n_bases", "n_bases")),
        "bias": ArraySpec(("n_bases",)),
        "slab_variances": ArraySpec(("n_bases",), positive=True),
        "noise_variance": ArraySpec((), positive=True),
        "count_frequencies": ArraySpec(("n_counts",), optional=True),
    }
    presets: ClassVar = {
        "default": Preset(),
        "quick": Preset({"n_steps": 500}, patch_size=10),
        "paper": Preset({"n_bases": 288}, patch_size=16, n_components=144),
    }

    def __init__(
        self,
        n_bases: int | None = None,
        noise_variance: float | None = None,
        *,
        dictionary: Any = "auto",
        n_sweeps: int = 30,
        batch_size: int = 500,
        n_steps: int = 1200,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_bases = n_bases
        self.noise_variance = noise_variance
        self.dictionary = dictionary
        self.n_sweeps = n_sweeps
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        dictionary.check_dictionary_parameters(self.dictionary, self.n_bases, self.batch_size, self.noise_variance)
        check_count("n_sweeps", self.n_sweeps, minimum=4)

    def estimate_training_memory(self) -> float:
        return dictionary.estimate_dictionary_memory(self.n_bases)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        return [
            *dictionary.build_dictionary_stages(self.dictionary, self.n_bases, n_features, self.batch_size),
            CouplingStage(batch_size=self.batch_size, dictionary_mode=dictionary.get_dictionary_mode(self.dictionary)),
        ]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        state = dictionary.initialize_dictionary(self.dictionary, self.n_bases, source, rng)
        n_bases = len(state["bases"])
        slab_variance = dictionary.compute_uniform_variance(self.dictionary, state) / _INITIAL_ACTIVITY
        return state | {
            "couplings": np.zeros((n_bases, n_bases)),
            "bias": np.full(n_bases, np.log(_INITIAL_ACTIVITY / (1 - _INITIAL_ACTIVITY))),
            "slab_variances": np.full(n_bases, slab_variance),
            "noise_variance": dictionary.resolve_noise_variance(self.noise_variance, _DEFAULT_NOISE_FRACTION, state),
        }

    def _run_chains(self, sampler: GibbsSampler, X: np.ndarray, anneal: bool) -> Chains:
        temperatures = np.maximum(np.linspace(1, -0.15, self.n_sweeps), 0) if anneal else np.ones(self.n_sweeps)
        seeds = compute_row_seeds(X, getattr(self, "seed_", 0))
        return sampler.run(X, seeds, temperatures, burn_in=self.n_sweeps // 5)

    def build_encoder(self, state: State) -> RowFunction:
        sampler = create_gibbs_sampler(state)
        return lambda X: self._run_chains(sampler, X, anneal=True).code

    def build_coder(self, state: State) -> RowFunction:
        sampler = create_gibbs_sampler(state)
        return lambda X: self._run_chains(sampler, X, anneal=False).mean_code

    def build_scorer(self, state: State) -> RowFunction:
        sampler = create_gibbs_sampler(state)

        def compute_scores(X: np.ndarray) -> np.ndarray:
            chains = self._run_chains(sampler, X, anneal=True)
            return compute_pseudo_likelihood(chains.support, sampler.J, sampler.h)[0] - chains.cost

        return compute_scores

    def build_restorer(self, state: State, added_variances: np.ndarray) -> RowFunction:
        """Build the function with which `denoise` uses this model as a prior.

        Parameters
        ----------
        state : dict of ndarray
            The fitted parameters.
        added_variances : ndarray of shape (n_features,)
            The variance of the Gaussian noise that was added to each feature.

        Returns
        -------
        callable
            Maps a block of noisy rows to estimates of the clean rows.
        """
        return build_posterior_restorer(self.build_coder, state, added_variances)

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        if "count_frequencies" in state:
            frequencies = state["count_frequencies"]
            counts = rng.choice(len(frequencies), n_rows, p=frequencies / frequencies.sum())
            Z = draw_supports(state["couplings"], state["bias"], counts, rng)
        else:  # With zero bases, x carries no information and the posterior of z is its prior.
            sampler = create_gibbs_sampler(state | {"bases": np.zeros((len(state["bases"]), 1))})
            seeds = rng.integers(2**63, size=n_rows, dtype=np.uint64)
            Z = sampler.run(np.zeros((n_rows, 1)), seeds, np.ones(_PRIOR_SWEEPS)).support
        return draw_observations(state, Z * np.sqrt(state["slab_variances"]) * rng.standard_normal(Z.shape), rng)

    @property
    def filters_(self) -> np.ndarray:
        """The inverse transposed of complete bases, or overcomplete bases themselves."""
        return compute_dictionary_filters(self.bases_)
