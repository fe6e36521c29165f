"""The conversion of image patches to the rows that an estimator sees, and the source of such rows for training."""

import zlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from striate.images.patch_format import PatchFormat
from striate.images.patches import PatchSampler, Shifts
from striate.images.whitening import Whitener
from striate.runtime.arrays import Array, matmul, multiply
from striate.runtime.counters import draw_integers
from striate.runtime.devices import to_device
from striate.runtime.threads import map_rows
from striate.solvers.linalg import dot_rows
from striate.training import RowSource, Step, TrainingStage

CONTRAST_FLOOR = 0.1
_SAMPLE_BLOCK_ROWS = 2048


def normalise_contrast(rows: Array) -> Array:
    """Divide each row z by √(mean(z²) + 0.1), so that a few high-contrast patches cannot dominate a quartic cost."""
    return multiply(rows, (dot_rows(rows, rows) / rows.shape[-1] + CONTRAST_FLOOR)[..., None] ** -0.5)


@dataclass(frozen=True)
class Preprocessing:
    """Removes the mean of each channel of a patch and whitens it. With `contrast`, it then normalises the contrast."""

    matrix: Array
    contrast: bool
    patch_ndim: int = 2

    @classmethod
    def from_whitener(cls, whitener: Whitener, contrast: bool, patch_format: PatchFormat | None = None) -> Self:
        """Build the preprocessing for a fitted whitener. The default format is one grey frame."""
        n_channels = patch_format.n_channels if patch_format else 1
        weights = whitener.whitening_.reshape(-1, n_channels, len(whitener.components_))
        # With weights of zero mean in each channel, the whitening product also removes the means of the patch.
        matrix = (weights - weights.mean(axis=0)).reshape(-1, weights.shape[2])
        return cls(np.ascontiguousarray(matrix, np.float32), contrast, len(patch_format.shape) if patch_format else 2)

    def to_device(self, device: Any) -> Self:
        """Return the same preprocessing for patches on `device`."""
        return replace(self, matrix=to_device(self.matrix, device))

    def __call__(self, patches: Array) -> Array:
        """Map shape (..., *patch_shape) to (..., n_features)."""
        rows = matmul(patches.reshape(-1, len(self.matrix)), self.matrix, parallel=False)
        if self.contrast:
            rows = normalise_contrast(rows)
        return rows.reshape(*patches.shape[: -self.patch_ndim], rows.shape[1])


class ImageSource(RowSource):
    """A `BatchSource` that samples new patches at every step, and preprocesses them on `device`."""

    dtype = np.dtype(np.float32)
    is_centered = True  # A flat patch must have a zero code.
    is_capturable = True
    """On a device, `draw_shard` exchanges no data with the host."""

    def __init__(self, sampler: PatchSampler, whitener: Whitener, contrast: bool, device: Any = None) -> None:
        self.sampler = sampler
        self.whitener = whitener
        self.device = device
        self.preprocessing = Preprocessing.from_whitener(whitener, contrast, sampler.format)
        self.n_features = self.preprocessing.matrix.shape[1]
        self._device_preprocessing = self.preprocessing.to_device(device)
        if device is not None:
            sampler.copy_to_device(partial(to_device, device=device))

    @property
    def digest(self) -> int:
        images = self.sampler.images
        return images.digest if images.is_deferred else zlib.crc32(str(self.n_features).encode(), images.digest)

    def matches_digest(self, digest: int) -> bool:
        """Return whether a checkpoint with this `digest` may be resumed on these images."""
        return digest == self.digest or self.sampler.images.matches_digest(digest)

    def _get_shifts(self, stage: TrainingStage) -> Shifts:
        """If the sampler has frame shifts, they replace the spatial shifts of each stage that pools views."""
        if self.sampler.max_frame_shift and not getattr(stage, "uses_single_view", False):
            return tuple((frame, 0, 0) for frame in range(self.sampler.max_frame_shift + 1))
        return tuple((0, row, column) for row, column in stage.shifts)

    def split_batch(self, stage: TrainingStage) -> list[slice]:
        n_views = len(self._get_shifts(stage))
        return stage.split_batch(stage.count_patches(n_views), n_views)

    def prefetch(self, step: Step) -> None:
        self.sampler.advance_window(step.progress)

    def draw_shard(self, step: Step, shard: int, rows: slice) -> Array:
        draw = partial(draw_integers, step.seed, step.index)
        views = self.sampler.sample_views(rows, self._get_shifts(step.stage), draw, step.progress)
        return self._device_preprocessing(views)

    def sample_rows(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        patches = self.sampler.sample_uniformly(n_rows, rng, textured=True)
        return map_rows(self.preprocessing, patches, _SAMPLE_BLOCK_ROWS)
