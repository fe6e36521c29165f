"""Sources of training batches."""

import zlib
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from striate.runtime.arrays import Array
from striate.runtime.devices import to_device
from striate.training.stage import Step, TrainingStage


class BatchSource(Protocol):
    """Training data, as a pure function of the seed, the step and the shard."""

    device: Any
    """The PyTorch device of the shards, or None for NumPy arrays."""
    is_capturable: bool
    """Whether `draw_shard` runs wholly on the device, and accepts a tensor as `Step.index`."""

    @property
    def digest(self) -> int:
        """A checksum of the data, so that a checkpoint is never resumed on other data."""

    def matches_digest(self, digest: int) -> bool:
        """Return whether a checkpoint with this `digest` may be resumed on these data."""
        return digest == self.digest

    def split_batch(self, stage: TrainingStage) -> list[slice]:
        """Return the shards of one batch of `stage`, as consecutive ranges of patches that start at 0."""

    def prefetch(self, step: Step) -> None:
        """Load the data of `step` before its shards occupy the threads. A repeated call does nothing."""

    def draw_shard(self, step: Step, shard: int, rows: slice) -> Array:
        """Return the given rows of the batch of `step`. Estimators expect shape (n_rows, n_views, n_features)."""


class RowSource(ABC):
    """The training data of an estimator, which `BaseModel.initialize_state` receives.

    Attributes
    ----------
    n_features : int
        The length of a row.
    dtype : numpy.dtype
        The floating-point type of the rows, and therefore of the parameters.
    is_centered : bool
        Whether the zero row is the origin by construction, so that no model may subtract a mean.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> class SampledSparseCoding(striate.SparseCoding):
    ...     def initialize_state(self, source, rng):
    ...         rows = source.sample_rows(self.n_bases, rng)
    ...         bases = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    ...         return super().initialize_state(source, rng) | {"bases": bases}
    >>> SampledSparseCoding(n_bases=6, n_steps=1).fit(np.random.default_rng(0).laplace(size=(50, 4))).bases_.shape
    (6, 4)
    """

    n_features: int
    dtype: np.dtype
    is_centered: bool

    @abstractmethod
    def sample_rows(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Sample from all the data, for initial values.

        Parameters
        ----------
        n_rows : int
            The maximum number of rows.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray of shape (at most n_rows, n_features)
        """


class ArraySource(RowSource, BatchSource):
    """A `BatchSource` of the rows of one array of shape (n_rows, n_features) or (n_rows, n_views, n_features).

    The views are those of the array, whatever shifts a stage requests. With `single_batch`, every batch is the
    entire array. Shards are returned on `device`.
    """

    is_centered = False
    is_capturable = False

    def __init__(self, X: np.ndarray, single_batch: bool = False, device: Any = None) -> None:
        self.X = X if X.ndim == 3 else X[:, None]
        self.single_batch = single_batch
        self.device = device
        self.n_features = X.shape[-1]
        self.dtype = X.dtype

    @property
    def digest(self) -> int:
        return zlib.crc32(np.ascontiguousarray(self.X).data)

    def split_batch(self, stage: TrainingStage) -> list[slice]:
        n_views = min(self.X.shape[1], len(stage.shifts))
        n_patches = len(self.X) if self.single_batch else min(stage.count_patches(n_views), len(self.X))
        return stage.split_batch(n_patches, n_views)

    def prefetch(self, step: Step) -> None:
        """Do nothing: the array is in memory."""

    def draw_shard(self, step: Step, shard: int, rows: slice) -> Array:
        shards = self.split_batch(step.stage)
        if shards[-1].stop == len(self.X):
            return to_device(np.ascontiguousarray(self.X[rows]), self.device)
        indices = [  # On a device, `rows` spans all the shards.
            step.create_rng(0, index).integers(len(self.X), size=part.stop - part.start)
            for index, part in enumerate(shards)
            if rows.start <= part.start < rows.stop
        ]
        return to_device(self.X[np.concatenate(indices)], self.device)

    def sample_rows(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        indices = np.sort(rng.choice(len(self.X), min(n_rows, len(self.X)), replace=False))
        return self.X[indices, 0]
