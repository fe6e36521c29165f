"""What the reproductions share: the split of the images, the recipes and the test of a claim."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._records import Record, collect_columns
from striate.exceptions import InvalidInputError
from striate.images.datasets import as_images, select_images_at
from striate.models.image_model import ImageModel

_HELD_OUT_STRIDE = 6


@dataclass(frozen=True)
class Criterion:
    """The closed interval of a measure in which a claim counts as reproduced."""

    description: str
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def above(cls, limit: float, note: str = "") -> "Criterion":
        """Require a value strictly above `limit`. `note` says where the limit comes from."""
        return cls(f"above {limit:.2f}{note and ', '}{note}", low=math.nextafter(limit, math.inf))

    @classmethod
    def below(cls, limit: float, note: str = "") -> "Criterion":
        """Require a value strictly below `limit`. `note` says where the limit comes from."""
        return cls(f"below {limit:.2f}{note and ', '}{note}", high=math.nextafter(limit, -math.inf))


@dataclass(frozen=True)
class Claim(Record):
    """One statement of a source, with the measure and the criterion that test it."""

    statement: str
    published: str
    """What the source shows or states."""
    measure: str
    criterion: Criterion
    value: float
    """The measure with the published recipe."""
    default_value: float
    """The measure with striate's default recipe."""

    @property
    def reproduced(self) -> bool:
        """Whether `value` meets the criterion. NaN does not."""
        return bool(self.criterion.low <= self.value <= self.criterion.high)


@dataclass(frozen=True)
class Reproduction(Record):
    """The verdicts on one source. A subclass adds the models and their measurements."""

    claims: list[Claim]
    n_training: int
    """The number of training images."""

    def to_table(self) -> dict[str, np.ndarray]:
        """Return one row for each claim."""
        return collect_columns(
            [
                vars(claim) | {"criterion": claim.criterion.description, "reproduced": claim.reproduced}
                for claim in self.claims
            ]
        )


def split_held_out(images: Any) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]]:
    """Return the training images and the held-out images, which are every sixth image from the first."""
    images = as_images(images)
    if len(images) < 2:
        raise InvalidInputError(f"images must contain at least two images, so that one is held out, got {len(images)}.")
    is_training = np.arange(len(images)) % _HELD_OUT_STRIDE > 0
    training, held_out = (select_images_at(images, np.flatnonzero(mask)) for mask in (is_training, ~is_training))
    return training, held_out


def build_recipe(
    name: str, preset: str, quick: bool, seed: int = 0, n_jobs: int | None = None, log: bool = False
) -> ImageModel:
    """Return the unfitted model of a preset, at the sizes of the quick preset if `quick` is true."""
    model = ImageModel.preset(name, preset)
    if quick:
        small = ImageModel.preset(name, "quick")
        model.set_params(patch_size=small.patch_size, whitener=small.whitener)
        model.estimator.set_params(**small.estimator.presets["quick"].settings)
    return model.set_params(log=log, estimator__random_state=seed, estimator__n_jobs=n_jobs)
