"""The physiology of a model's units, with both controls."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from striate._records import Record
from striate.evaluation.budget import choose_units
from striate.evaluation.controls import probe_with_controls
from striate.evaluation.protocols import get_pooling
from striate.evaluation.response_model import ResponseModel, compute_responses
from striate.models.image_model import ImageModel
from striate.physiology.measures import PIXELS_PER_DEGREE, Comparison, compare_tuning, get_measured_frequencies
from striate.physiology.stimuli import ORIENTATIONS
from striate.physiology.tuning import Tuning
from striate.runtime.threads import parallel_map

N_ORIENTATION_BINS = 8
_N_FIRST = 7
_N_LAST = 3
_MIN_PARTIAL_SIZE = 32


@dataclass(frozen=True)
class Eigenfeatures(Record):
    """The eigendecomposition of Σₖ wⱼₖbₖbₖᵀ for each unit j: the directions whose variance it raises or lowers."""

    values: np.ndarray
    """Shape (n_units, D), in decreasing order."""
    images: np.ndarray
    """Shape (n_units, 10, *patch_shape): the first seven and the last three eigenvectors, as patches."""
    ranks: np.ndarray
    """The index in `values` of each of those eigenvectors."""

    @property
    def inhibitory(self) -> np.ndarray:
        """Mask of the units with eigenvalues of both signs, the weaker extreme at least a quarter of the stronger."""
        excitation, inhibition = self.values[:, 0], -self.values[:, -1]
        return np.minimum(excitation, inhibition) >= 0.25 * np.maximum(excitation, inhibition)

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each unit, with its extreme eigenvalues."""
        return {"largest": self.values.max(axis=1), "smallest": self.values.min(axis=1), "inhibitory": self.inhibitory}


@dataclass(frozen=True)
class Diversity(Record):
    """How much the units differ from each other."""

    n_silent: int
    """Number of units whose response is the same for every natural patch."""
    largest_correlation: float
    """Between the responses of two units to the natural patches. NaN if fewer than two vary."""
    orientation_bins: int
    """Number of the eight 22.5° bins that contain a preferred orientation."""
    frequency_span: float
    """Range of the central 90% of the measured preferred frequencies, in octaves. NaN if there are none."""
    n_at_frequency_limit: int
    """Number of units whose best frequency is an end of the grid. `frequency_span` excludes them."""


@dataclass(frozen=True)
class UnitStudy(Record):
    """The measurements of the probed units, which are columns of the model's response."""

    kind: str
    """The class of recorded cells that the units are compared with: "complex" or "simple"."""
    tuning: Tuning
    shuffled: Tuning | None
    """The same model with each unit's pooling weights shuffled, if it has any."""
    energy: Tuning
    """Fixed energy units behind the same preprocessing."""
    comparisons: dict[str, Comparison]
    shuffled_comparisons: dict[str, Comparison]
    diversity: Diversity | None
    """None without natural patches."""
    pooling: np.ndarray | None
    eigenfeatures: Eigenfeatures | None
    natural_responses: np.ndarray | None = None
    """The unrectified responses to the natural patches, shape (n_patches, n_units)."""

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each unit."""
        return self.tuning.to_table()


def _decompose_partially(matrix: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all eigenvalues in decreasing order, and the eigenvectors at `ranks` as rows.

    `eigh` gives either every eigenvector or only some eigenvalues. This shares one tridiagonal form between the two.
    """
    n = len(matrix)
    if n < _MIN_PARTIAL_SIZE:
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1], vectors.T[::-1][ranks]
    reflectors, diagonal, off_diagonal, tau, _ = lapack.ssytrd(matrix, lower=1, lwork=64 * n)
    values = linalg.eigvalsh_tridiagonal(diagonal, off_diagonal, lapack_driver="sterf")
    ends = (0, _N_LAST - 1), (n - _N_FIRST, n - 1)
    vectors = np.hstack([linalg.eigh_tridiagonal(diagonal, off_diagonal, False, "i", end)[1] for end in ends])
    vectors[1:] = lapack.sormqr("L", "N", reflectors[1:, :-1], tau, vectors[1:], 64 * n)[0]
    return values[::-1], vectors.T[::-1]


def compute_eigenfeatures(model: ImageModel, pooling: np.ndarray) -> Eigenfeatures:
    """Run the analysis of Qi & Hu's figure 6 for each row of `pooling`."""
    bases = model.estimator_.bases_.astype(np.float32)
    n_dimensions = bases.shape[1]
    ranks = np.clip(np.r_[:_N_FIRST, n_dimensions - _N_LAST : n_dimensions], 0, n_dimensions - 1)

    def sum_outer_products(weights: np.ndarray) -> np.ndarray:
        """Sum over the positive weights. As a symmetric product it takes half the operations."""
        scaled = bases[weights > 0] * np.sqrt(weights[weights > 0, None], dtype=np.float32)
        return scaled.T @ scaled

    def decompose_unit(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _decompose_partially(sum_outer_products(weights) - sum_outer_products(-weights), ranks)

    values, vectors = zip(*parallel_map(decompose_unit, pooling), strict=True)
    images = model.draw_rows(np.concatenate(vectors)).reshape(len(pooling), len(ranks), *model.patch_shape)
    return Eigenfeatures(np.array(values), images, ranks)


def measure_diversity(responses: np.ndarray, tuning: Tuning) -> Diversity:
    """Summarise the responses to natural patches, shape (n, n_units), and the preferred gratings."""
    varying = responses[:, np.ptp(responses, axis=0) > 0]
    n_varying = varying.shape[1]
    correlations = np.corrcoef(varying.T)[np.triu_indices(n_varying, 1)] if n_varying > 1 else [np.nan]
    orientation_indices = np.rint(tuning.preferred_orientation[~tuning.silent] / ORIENTATIONS[1])
    octaves = np.log2(get_measured_frequencies(tuning))
    return Diversity(
        n_silent=responses.shape[1] - n_varying,
        largest_correlation=float(np.max(correlations)),
        orientation_bins=len(np.unique(orientation_indices * N_ORIENTATION_BINS // len(ORIENTATIONS))),
        frequency_span=float(np.ptp(np.nanpercentile(octaves, [5, 95]))) if np.isfinite(octaves).any() else np.nan,
        n_at_frequency_limit=int(tuning.frequency_at_limit.sum()),
    )


def study_units(
    model: ImageModel | ResponseModel, patches: np.ndarray | None, pixels_per_degree: float = PIXELS_PER_DEGREE
) -> UnitStudy:
    """Probe the model and its controls. `patches` are natural patches, for the measures of diversity."""
    responses = None if patches is None else compute_responses(model, patches)
    tunings = probe_with_controls(model)
    pooling = eigenfeatures = None
    if isinstance(model, ResponseModel):
        # A function does not say what it pools, so it is classified as a recorded cell would be.
        modulation = tunings.model.f1_f0[~tunings.model.silent]
        kind = "complex" if np.sum(modulation < 1) > len(modulation) / 2 else "simple"
    else:
        indices = choose_units(model)
        responses = None if responses is None else responses[:, indices]
        pooling = get_pooling(model.estimator_)
        pooling = None if pooling is None else pooling[indices]
        eigenfeatures = None if pooling is None else compute_eigenfeatures(model, pooling)
        kind = "simple" if pooling is None else "complex"
    return UnitStudy(
        kind=kind,
        tuning=tunings.model,
        shuffled=tunings.shuffled,
        energy=tunings.energy,
        comparisons=compare_tuning(tunings.model, kind, pixels_per_degree),
        shuffled_comparisons=compare_tuning(tunings.shuffled, kind, pixels_per_degree) if tunings.shuffled else {},
        diversity=None if responses is None else measure_diversity(responses, tunings.model),
        pooling=pooling,
        eigenfeatures=eigenfeatures,
        natural_responses=responses,
    )
