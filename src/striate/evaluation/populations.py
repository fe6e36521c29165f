"""The V1 score of a model's populations of units, each beside its controls."""

from dataclasses import dataclass, replace

import numpy as np

from striate._records import Record, collect_columns
from striate.evaluation.budget import get_budget
from striate.evaluation.controls import draw_rotation, shuffle_pooling
from striate.evaluation.protocols import get_energy_pooling
from striate.evaluation.recorders import FeedforwardRecorder, build_row_encoder, create_recorder
from striate.evaluation.response_model import LinearUnits, ResponseModel, sample_indices
from striate.models.base import RowFunction
from striate.models.image_model import ImageModel
from striate.physiology.recorder import ResponseRecorder
from striate.physiology.v1_score import V1Score, score_populations

LINEAR_AND_ENERGY = "linear and energy units"
LINEAR = "linear units"
CODE = "inferred code"
UNITS = "units"

MAX_POSITIONS = 12
"""Stimulus positions at each magnification, for feed-forward units."""
_MAGNIFICATIONS = (0.5, 1, 2)
_MAX_LINEAR_UNITS = 200


@dataclass(frozen=True)
class PopulationScore(Record):
    """The V1 score of one population. A control that does not apply is None."""

    model: V1Score
    shuffled: V1Score | None
    """With each unit's pooling weights shuffled."""
    random: V1Score | None
    """With random bases, and shuffled pooling weights if there are any."""

    @property
    def variants(self) -> dict[str, V1Score]:
        """The scores that exist, by label."""
        variants = {"model": self.model, "shuffled weights": self.shuffled, "random bases": self.random}
        return {name: result for name, result in variants.items() if result is not None}

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for the model and for each control."""
        return collect_columns([{"variant": name, "score": result.score} for name, result in self.variants.items()])


def _score_feedforward_units(model: ImageModel, pixels_per_degree: float) -> dict[str, PopulationScore]:
    """Score the "energy" units together with as many half-rectified "linear" ones, at three magnifications."""
    filters = np.asarray(model.estimator_.filters_, np.float32)
    pooling = get_energy_pooling(model.estimator_)
    linear_indices = sample_indices(len(filters), _MAX_LINEAR_UNITS if pooling is None else len(pooling))
    scales = [factor * pixels_per_degree for factor in _MAGNIFICATIONS]

    def score(filters: np.ndarray, poolings: list[np.ndarray]) -> list[V1Score]:
        """Score one population for each pooling matrix. They share the linear units and one recording."""
        weights = np.concatenate(poolings, dtype=np.float32)
        n_linear = len(linear_indices)
        energy_columns = np.split(n_linear + np.arange(len(weights)), len(poolings))
        populations = {str(index): np.r_[:n_linear, columns] for index, columns in enumerate(energy_columns)}
        recorder = FeedforwardRecorder(model, filters, linear_indices, weights)
        return list(score_populations(recorder, populations, scales, MAX_POSITIONS).values())

    random_filters = filters @ draw_rotation(filters.shape[1])
    if pooling is None:
        no_pooling = [np.empty((0, len(filters)))]
        return {LINEAR: PopulationScore(score(filters, no_pooling)[0], None, score(random_filters, no_pooling)[0])}
    shuffled_pooling = shuffle_pooling(model).estimator_.pooling_
    learned, shuffled = score(filters, [pooling, shuffled_pooling])
    return {LINEAR_AND_ENERGY: PopulationScore(learned, shuffled, score(random_filters, [shuffled_pooling])[0])}


def _score_all_units(recorder: ResponseRecorder, pixels_per_degree: float, max_positions: int) -> V1Score:
    return score_populations(recorder, {UNITS: slice(None)}, pixels_per_degree, max_positions)[UNITS]


def _score_code(model: ImageModel, pixels_per_degree: float) -> PopulationScore:
    shuffled = shuffle_pooling(model)
    encode_shuffled = build_row_encoder(shuffled.estimator_)
    rotation = draw_rotation(model.whitener_.n_components_)

    def score(encode: RowFunction) -> V1Score:
        return _score_all_units(
            create_recorder(model, encode=encode), pixels_per_degree, get_budget(model).max_code_positions
        )

    return PopulationScore(
        score(build_row_encoder(model.estimator_)),
        None if shuffled is model else score(encode_shuffled),
        score(lambda rows: encode_shuffled(rows @ rotation.T)),
    )


def _score_response_model(model: ResponseModel, pixels_per_degree: float) -> PopulationScore:
    def score(subject: ResponseModel) -> V1Score:
        return _score_all_units(create_recorder(subject), pixels_per_degree, MAX_POSITIONS)

    random_score = None
    if isinstance(model.respond, LinearUnits):
        random_filters = np.random.default_rng(0).standard_normal(model.respond.images.shape)
        random_score = score(replace(model, respond=LinearUnits(random_filters)))
    return PopulationScore(score(model), None, random_score)


def score_model(model: ImageModel | ResponseModel, pixels_per_degree: float) -> dict[str, PopulationScore]:
    """Score each of the model's populations against V1. The first is the one that a report leads with."""
    if isinstance(model, ResponseModel):
        return {UNITS: _score_response_model(model, pixels_per_degree)}
    scores = _score_feedforward_units(model, pixels_per_degree)
    if model.estimator_.has_units:
        scores[CODE] = _score_code(model, pixels_per_degree)
    return scores
