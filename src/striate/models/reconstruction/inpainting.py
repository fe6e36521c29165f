"""Inference of the missing values of a standardised clip.

Given its causes, a patch x is Gaussian, with a variance γᵢ along each filter fᵢ. The missing values minimise

    Σ over overlapping patches  Σᵢ (fᵢᵀx)²/γᵢ

Each round infers γ from the current estimate, and takes a few conjugate-gradient steps on all patches at once. The
filters are the model's, completed by the directions that its whitener drops, which share one variance per patch.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import null_space

from striate.models.base import RowFunction
from striate.models.image_source import normalise_contrast
from striate.models.reconstruction.filling import fill_smoothly
from striate.models.reconstruction.windows import Extent, PatchGrid, map_tiles
from striate.solvers.linalg import normalize_rows

_ROUND_COUNT = 3
_STEPS_PER_ROUND = 7
# The estimate is smoother than the truth, so these fractions of a patch's mean variance are added to γ.
_RETAINED_VARIANCE_FLOOR = 0.05
_DROPPED_VARIANCE_FLOOR = 0.4
_MIN_PATCH_VARIANCE = 1e-4
_TINY = 1e-30


def _complete_tight_frame(filters: np.ndarray) -> np.ndarray:
    """Return the rows F nearest to `filters` for which FᵀF = I, with extra rows if `filters` do not span the space."""
    left, _, right = np.linalg.svd(np.vstack([filters, null_space(filters, rcond=1e-3).T]), full_matrices=False)
    return left @ right


def _build_variance_function(estimator: Any, directions: np.ndarray) -> RowFunction:
    """Return the function from rows to their variances along the unit `directions`, up to a factor per row."""
    state = estimator.get_state(np.float32)
    if estimator.code_form in ("gaussian-levels", "generalised-gaussian-levels"):
        hierarchy = estimator.build_hierarchy(state)
        likelihood = hierarchy.likelihood
        overlap = np.square(state["bases"] @ directions.T)

        def infer_variances(rows: np.ndarray) -> np.ndarray:
            levels = hierarchy.compute_levels(hierarchy.approximate_causes(likelihood.summarize_rows(rows)))
            if estimator.code_form == "gaussian-levels":
                return likelihood.compute_variances(levels) @ overlap
            return np.exp(2 * (levels - levels.max(axis=1, keepdims=True))) @ overlap

        return infer_variances
    # Without a hierarchy, this is iteratively reweighted least squares for a Laplace prior on each pool of filters.
    affinity = np.eye(len(directions), dtype=np.float32)
    if "pooling" in state and state["pooling"].min() >= 0:
        n_bases = len(state["bases"])
        shared_weights = state["pooling"].T @ state["pooling"]
        affinity[:n_bases, :n_bases] += shared_weights / (shared_weights.sum(axis=0) + _TINY)
    return lambda rows: np.sqrt(np.square(rows @ directions.T) @ affinity)


class Inpainter:
    """The filters of a model in pixel space, with the function that predicts their variances."""

    def __init__(self, model: Any, extent: Extent, strides: Extent) -> None:
        self.extent = extent
        self.strides = strides
        preprocessing = model.build_preprocessing()
        self.contrast = preprocessing.contrast
        frame = _complete_tight_frame(model.estimator_.filters_.astype(np.float64))
        self.frame = frame.astype(np.float32)
        self.predict_variances = _build_variance_function(model.estimator_, normalize_rows(self.frame))
        n_channels = model.patch_format.n_channels
        channel_means = np.tile(np.eye(n_channels), len(preprocessing.matrix) // n_channels)
        dropped = null_space(np.vstack([model.whitener_.components_, channel_means]), rcond=1e-4)
        dropped /= np.sqrt(model.whitener_.explained_variance_[-1])
        self.filters = np.hstack([preprocessing.matrix @ frame.T, dropped]).astype(np.float32)
        colors = model.whitener_.dewhitening_.reshape(-1, n_channels)
        self.color_axes = np.linalg.eigh(colors.T @ colors).eigenvectors.astype(np.float32)
        opponent_filters = self.color_axes.T @ self.filters.reshape(-1, n_channels, self.filters.shape[1])
        self.squared_filters = np.square(self.filters)
        self.squared_opponent_filters = np.square(opponent_filters).reshape(self.filters.shape)

    def _compute_precisions(self, responses: np.ndarray) -> np.ndarray:
        """Return 1/γ for each patch and filter."""
        retained, dropped = np.hsplit(responses, [len(self.frame)])
        rows = retained @ self.frame
        level = np.mean(rows * rows, axis=1, keepdims=True) + _MIN_PATCH_VARIANCE
        predicted = self.predict_variances(normalise_contrast(rows) if self.contrast else rows)
        variances = np.empty_like(responses)
        retained_variances, dropped_variances = np.hsplit(variances, [len(self.frame)])
        retained_variances[:] = predicted / (predicted.mean(axis=1, keepdims=True) + _TINY) + _RETAINED_VARIANCE_FLOOR
        dropped_energy = np.sum(dropped * dropped, axis=1, keepdims=True) / max(1, dropped.shape[1])
        dropped_variances[:] = dropped_energy / level + _DROPPED_VARIANCE_FLOOR
        # The root keeps a nearly flat patch from outweighing its neighbours.
        return 1 / (variances * np.sqrt(level))

    def _build_preconditioner(self, precisions: np.ndarray, is_missing: np.ndarray, grid: PatchGrid) -> RowFunction:
        """Return the function that divides a gradient by the Hessian's diagonal, and is zero at valid values.

        Colour channels are strongly coupled, so where all are missing the diagonal is that on their principal axes.
        """

        def invert_diagonal(squared_filters: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
            diagonal = grid.sum_rows(precisions @ squared_filters.T)
            return np.divide(1, diagonal, out=np.zeros_like(diagonal), where=is_selected & (diagonal > 0))

        axes = self.color_axes
        if len(axes) == 1:
            return partial(np.multiply, invert_diagonal(self.squared_filters, is_missing))
        is_whole_pixel = is_missing.all(axis=3, keepdims=True)
        by_channel = invert_diagonal(self.squared_filters, is_missing & ~is_whole_pixel)
        by_axis = invert_diagonal(self.squared_opponent_filters, is_whole_pixel)
        return lambda gradient: gradient * by_channel + (gradient @ axes * by_axis) @ axes.T

    def _run_round(self, tile: np.ndarray, is_missing: np.ndarray, grid: PatchGrid) -> None:
        """Update the missing values of `tile` in place, by preconditioned conjugate gradients."""
        responses = grid.extract_rows(tile) @ self.filters
        precisions = self._compute_precisions(responses)
        precondition = self._build_preconditioner(precisions, is_missing, grid)
        direction = np.zeros_like(tile)
        previous_norm = np.inf
        for _ in range(_STEPS_PER_ROUND):
            gradient = grid.sum_rows((responses * precisions) @ self.filters.T)
            preconditioned = precondition(gradient)
            squared_norm = float(np.vdot(gradient, preconditioned))
            direction = squared_norm / previous_norm * direction - preconditioned
            change = grid.extract_rows(direction) @ self.filters
            curvature = float(np.vdot(change, change * precisions))
            if not (squared_norm > 0 and curvature > 0):
                return
            tile += squared_norm / curvature * direction
            responses += squared_norm / curvature * change
            previous_norm = squared_norm

    def _inpaint_tile(self, tile: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
        if not is_missing.any():
            return tile
        tile = tile.copy()
        indicator = is_missing.astype(np.float32)
        for index in range(_ROUND_COUNT):  # Each round shifts the grid, which is as good as a denser one.
            grid = PatchGrid.from_strides(tile.shape, self.extent, self.strides, index / _ROUND_COUNT)
            self._run_round(tile, is_missing, grid.select_patches(grid.extract_rows(indicator).any(axis=1)))
        return tile

    def inpaint_clip(self, clip: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Return the clip with inferred values where `valid` is false. Those of `clip` are overwritten."""
        for channel in range(clip.shape[3]):
            fill_smoothly(clip[..., channel], valid[..., channel])
        return map_tiles(
            lambda region: self._inpaint_tile(clip[region], ~valid[region]), clip.shape, self.extent, self.strides
        )
