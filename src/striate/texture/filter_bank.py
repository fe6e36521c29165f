"""The first-layer filters of an image model, applied to every patch of a plane."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from striate.models.image_model import ImageModel
from striate.models.image_source import CONTRAST_FLOOR, Preprocessing
from striate.runtime.threads import split_range
from striate.solvers.linalg import normalize_rows

_ANGLE_COUNT = 24  # With fewer, the features of woven textures change between one angle and the next.
_INTERPOLATION_SIGMA = 0.7  # Pixels. A narrower kernel blurs on-grid and off-grid samples by different amounts.
_MAX_PATCHES = 65_536  # At one scale of one image.
_MIN_SUBSAMPLED_PATCHES = 2000
_BLOCK_PATCHES = 1024  # The arrays of one block stay in the processor's cache.
_VARIANCE_FLOOR = 0.01  # Relative to the mean eigenvalue. It keeps the logarithm from amplifying empty directions.


def _build_rotation_matrix(patch_size: int, support: int, angle: float) -> np.ndarray:
    """Return the `(patch_size², support²)` matrix that samples a rotated patch from the centre of a larger one."""

    def list_offsets(size: int) -> np.ndarray:
        rows, columns = np.indices((size, size)).reshape(2, -1) - (size - 1) / 2
        return columns + 1j * rows

    distances = np.abs(list_offsets(patch_size)[:, None] * np.exp(1j * angle) - list_offsets(support))
    weights = np.exp(-0.5 * (distances / _INTERPOLATION_SIGMA) ** 2)
    weights[weights < 1e-8] = 0  # Subnormal float32 values would slow every matrix product.
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _index_upper_triangle(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the upper triangle, and the weights that count each off-diagonal entry twice."""
    rows, columns = np.triu_indices(size)
    return rows * size + columns, np.where(rows == columns, 1, math.sqrt(2))


def compute_matrix_logarithm(moments: np.ndarray) -> np.ndarray:
    """Return the mean logarithm of a stack of second-moment matrices, each scaled to a mean eigenvalue of 1.

    The result is the upper triangle as a vector, weighted so that its norm is the matrix's Frobenius norm.
    """
    variances, axes = np.linalg.eigh(moments.astype(np.float64))
    means = variances.mean(axis=1, keepdims=True)
    logarithms = np.log(np.maximum(variances, 0) / np.where(means > 0, means, 1) + _VARIANCE_FLOOR)
    indices, weights = _index_upper_triangle(moments.shape[1])
    logarithm = ((axes * logarithms[:, None]) @ axes.mT).sum(axis=0)
    return logarithm.take(indices) * weights / len(moments)


@dataclass(frozen=True)
class FilterBank:
    """K linear filters with their contrast normalisation, at one orientation or at several.

    Attributes
    ----------
    matrices : (n_angles, K + D, support²) array
        For each angle, the rows that give a patch's K filter responses and then its D whitened components.
    filter_count : int
        K.
    contrast : bool
        Whether responses are divided by the root mean square of the whitened components.
    subsample : bool
        Whether to pool a quarter of the patches, at the scales where at least 2000 remain.
    """

    matrices: np.ndarray
    filter_count: int
    contrast: bool
    subsample: bool = False

    @classmethod
    def from_model(cls, model: ImageModel, rotation_invariant: bool, subsample: bool = False) -> Self:
        """Take the filters of a fitted model, rotated in steps of 15 degrees if `rotation_invariant`."""
        whitening = Preprocessing.from_whitener(model.whitener_, model.contrast_).matrix.T
        filters = normalize_rows(model.estimator_.filters_)
        matrices = np.vstack([filters @ whitening, whitening])[None]
        if rotation_invariant:
            size = model.patch_size
            corner_radius = (size - 1) / math.sqrt(2)
            support = size + 2 * math.ceil(corner_radius + 1.5 * _INTERPOLATION_SIGMA - (size - 1) / 2)
            angles = np.linspace(0, 2 * np.pi, _ANGLE_COUNT, endpoint=False)
            matrices = matrices @ np.array([_build_rotation_matrix(size, support, angle) for angle in angles])
        return cls(matrices.astype(np.float32), len(filters), model.contrast_, subsample)

    @property
    def support(self) -> int:
        """The side of the square of pixels that one response depends on."""
        return math.isqrt(self.matrices.shape[2])

    @property
    def feature_count(self) -> int:
        """The number of features at one scale."""
        return self.filter_count * (2 * self.filter_count + 1)

    def iterate_patches(self, plane: np.ndarray, stride: int) -> Iterator[np.ndarray]:
        """Yield the patches of `plane` in row-major order, as the columns of `(support², n)` blocks."""
        support = self.support
        if min(plane.shape) < support:  # Rotated filters are wider than the patch that an image must hold.
            plane = np.pad(plane, (support - min(plane.shape) + 1) // 2, "symmetric")
        patches = sliding_window_view(plane, (support, support))[::stride, ::stride].transpose(2, 3, 0, 1)
        _, _, row_count, column_count = patches.shape
        for rows in split_range(row_count, max(1, _BLOCK_PATCHES // column_count)):
            yield patches[:, :, rows].reshape(support**2, -1)

    def compute_moments(self, plane: np.ndarray, stride: int) -> np.ndarray:
        """Sum the outer products of the rectified responses over patches, `(n_angles, 2K, 2K)`.

        Positive and negative responses are kept separate, which distinguishes bright marks from dark ones.
        """
        count = self.filter_count
        moments = np.zeros((len(self.matrices), 2 * count, 2 * count), np.float32)
        for patches in self.iterate_patches(plane, stride):
            rectified = np.empty((2 * count, patches.shape[1]), np.float32)
            for matrix, angle_moments in zip(self.matrices, moments, strict=True):
                projections = matrix @ patches
                responses = projections[:count]
                if self.contrast:
                    whitened = projections[count:]
                    responses *= 1 / np.sqrt(np.einsum("ij,ij->j", whitened, whitened) / len(whitened) + CONTRAST_FLOOR)
                np.maximum(responses, 0, out=rectified[:count])
                np.subtract(rectified[:count], responses, out=rectified[count:])
                angle_moments += rectified @ rectified.T
        return moments

    def compute_features(self, plane: np.ndarray, min_stride: int) -> np.ndarray:
        """Return the `feature_count` features of one scale of an image."""
        stride = max(min_stride, math.ceil(math.sqrt(plane.size / _MAX_PATCHES)))
        if len(self.matrices) > 1 and plane.size >= _MIN_SUBSAMPLED_PATCHES * (stride + 1) ** 2:
            stride += 1  # Rotated filters are smoothed, so neighbouring patches add little.
        if self.subsample and plane.size >= _MIN_SUBSAMPLED_PATCHES * (2 * stride) ** 2:
            stride *= 2
        moments = self.compute_moments(plane, stride)
        if len(moments) > 1:
            # Opposite angles have the same orientation, so adding them halves the eigendecompositions at little loss.
            # Averaging the other angles only after the logarithm preserves the degree of anisotropy.
            moments = moments.reshape(2, -1, *moments.shape[1:]).sum(axis=0)
        return compute_matrix_logarithm(moments)
