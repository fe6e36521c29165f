"""Rebuilding a standardised clip from the codes of its patches."""

from collections.abc import Callable
from typing import Any

import numpy as np

from striate.models.base import RowFunction
from striate.models.image_source import normalise_contrast
from striate.models.reconstruction.windows import Extent, PatchGrid, map_tiles
from striate.training import State


def _build_outer_product_decoder(estimator: Any, state: State) -> RowFunction:
    """The code describes xxᵀ ≈ C = Bᵀdiag(Wᵀy)B, which has no signs or phases. Since xxᵀx ∝ x, Cx estimates x."""
    B = state["bases"]
    infer_codes = estimator.build_encoder(state)

    def multiply_by_covariance(rows: np.ndarray) -> np.ndarray:
        codes = infer_codes(rows)
        return (rows @ B.T * (codes @ state["pooling"] if "pooling" in state else codes)) @ B

    return multiply_by_covariance


def build_row_decoder(estimator: Any) -> RowFunction:
    """Return the function that encodes float32 rows and rebuilds them, up to a gain, from their codes."""
    state = estimator.get_state(np.float32)
    if estimator.code_form == "outer-product":
        return _build_outer_product_decoder(estimator, state)
    compute_coefficients = estimator.build_coder(state)
    # The coefficients of the covariance model are projections on its bases, not weights of them.
    synthesis = np.linalg.pinv(state["bases"]).T if estimator.code_form == "log-covariance" else state["bases"]
    return lambda rows: compute_coefficients(rows) @ synthesis


def build_clip_decoder(model: Any, extent: Extent, strides: Extent) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that rebuilds each patch of a clip, and averages the overlapping results."""
    preprocessing = model.build_preprocessing()
    decode_rows = build_row_decoder(model.estimator_)
    dewhitening = model.whitener_.dewhitening_.astype(np.float32)
    variances = model.whitener_.explained_variance_.astype(np.float32)

    def decode_tile(tile: np.ndarray) -> np.ndarray:
        grid = PatchGrid.from_strides(tile.shape, extent, strides)
        patches = grid.extract_rows(tile).reshape(len(grid.starts), -1, tile.shape[3])
        means = patches.mean(axis=1, keepdims=True)
        rows = (patches - means).reshape(len(patches), -1) @ preprocessing.matrix
        decoded = decode_rows(normalise_contrast(rows) if preprocessing.contrast else rows)
        # Normalisation and the sparsity penalty both reduce the contrast. This gain restores it, in pixel space.
        decoded_norms = np.sqrt(np.square(decoded, dtype=np.float64) @ variances)
        gains = np.sqrt(np.square(rows) @ variances) / np.where(decoded_norms > 0, decoded_norms, 1)
        restored = ((gains[:, None] * decoded).astype(np.float32) @ dewhitening).reshape(patches.shape) + means
        return grid.sum_rows(restored) / grid.sum_rows(np.ones_like(restored))

    return lambda clip: map_tiles(lambda region: decode_tile(clip[region]), clip.shape, extent, strides)
