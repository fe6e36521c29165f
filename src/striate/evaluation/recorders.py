"""Recorders for the units of a model, which exploit the linear stage that its responses begin with.

A grating of any phase is a weighted sum of the gratings at 0 and π/2, so only those two pass through that stage.
A grey or static stimulus is shown to a colour or space-time model in every channel and frame.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from striate.evaluation.budget import choose_units
from striate.evaluation.response_model import LinearUnits, ResponseModel, get_patch_format
from striate.images.patch_format import PatchFormat
from striate.models.base import BaseModel, RowFunction, get_block_size
from striate.models.image_model import ImageModel
from striate.models.image_source import CONTRAST_FLOOR, normalise_contrast
from striate.models.layers import build_layer_function
from striate.physiology.filter_stack import reshape_to_clips
from striate.physiology.recorder import GratingFunction, ResponseRecorder
from striate.runtime.devices import to_device, to_host, use_device
from striate.runtime.threads import parallel_map, split_range

_QUADRATURE_PHASES = np.array([0, np.pi / 2])
_BLOCK_ROWS = 1024
_N_PARITY_ROWS = 8
_PARITY_TOLERANCE = 1e-4


def expand_patches(patches: np.ndarray, source: PatchFormat, target: PatchFormat) -> np.ndarray:
    """Repeat grey or static patches in every channel or frame of `target`."""
    if source == target:
        return patches
    shape = (len(patches), target.n_frames, target.size, target.size, target.n_channels)
    return np.broadcast_to(reshape_to_clips(patches, source), shape).reshape(-1, *target.shape).copy()


def fold_weights(weights: np.ndarray, source: PatchFormat, target: PatchFormat) -> np.ndarray:
    """Convert `weights`, shape (source.n_values, n), so that they apply to `target` patches before expansion."""
    clips = reshape_to_clips(weights.T, source)
    axes = (1,) * (target.n_frames < source.n_frames) + (4,) * (target.n_channels < source.n_channels)
    return np.ascontiguousarray(clips.sum(axis=axes).reshape(len(clips), -1).T, np.float32)


def build_row_encoder(estimator: BaseModel, units: Any = slice(None)) -> RowFunction:
    """Return the columns `units` of `estimator.transform`, with the products that all calls share computed once."""
    device = estimator.device
    with use_device(device, estimator.n_jobs):
        encode = build_layer_function(estimator, "code", device)

    def encode_block(rows: np.ndarray) -> np.ndarray:
        # A trial step of inference may overflow. The solver then rejects that step.
        with np.errstate(over="ignore", invalid="ignore"):
            return to_host(encode(to_device(np.ascontiguousarray(rows, np.float32), device)))[:, units]

    def encode_rows(rows: np.ndarray) -> np.ndarray:
        blocks = [rows[block] for block in split_range(len(rows), get_block_size(device))]
        with use_device(device, estimator.n_jobs):
            return np.concatenate(parallel_map(encode_block, blocks))

    return encode_rows


def find_parity(encode: RowFunction, n_features: int) -> int:
    """Return 1 if encode(−x) equals encode(x) on random rows, −1 if it equals −encode(x), and otherwise 0."""
    rows = np.random.default_rng(0).laplace(size=(_N_PARITY_ROWS, n_features)).astype(np.float32)
    positive, negative = np.split(encode(np.vstack([rows, -rows])), 2)
    tolerance = _PARITY_TOLERANCE * np.abs(positive).max()
    return next((sign for sign in (1, -1) if np.abs(negative - sign * positive).max() < tolerance), 0)


class RowRecorder(ResponseRecorder):
    """Records `encode(patches @ weights)`, with contrast normalisation between the two if `contrast` is set.

    `encode` must be thread-safe. If it is even or odd, it is evaluated at only half of the phases.
    """

    def __init__(
        self,
        weights: np.ndarray,
        contrast: bool,
        encode: RowFunction,
        patch_format: PatchFormat,
        rectify: str | None,
        amplitude: float = 1,
    ) -> None:
        self.weights = weights
        self.contrast = contrast
        self.encode = encode
        self.parity = find_parity(encode, weights.shape[1])
        super().__init__(
            lambda patches: self._encode_rows(self._project_patches(patches)),
            patch_format.size,
            amplitude,
            rectify,
            patch_format.color,
            patch_format.n_frames,
        )

    def _project_patches(self, patches: np.ndarray) -> np.ndarray:
        return patches.reshape(-1, len(self.weights)).astype(np.float32) @ self.weights

    def _encode_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.encode(normalise_contrast(rows) if self.contrast else rows)

    def _map_blocks(self, record_block: Callable[[slice], np.ndarray], n_conditions: int, n_stimuli: int) -> np.ndarray:
        return np.concatenate(parallel_map(record_block, split_range(n_conditions, max(1, _BLOCK_ROWS // n_stimuli))))

    def _record_phases(
        self, create_gratings: GratingFunction, block: slice, phases: np.ndarray, units: Any
    ) -> np.ndarray:
        pairs = self._project_patches(create_gratings(block, _QUADRATURE_PHASES)).reshape(
            block.stop - block.start, 2, -1
        )
        mixing = self.amplitude * np.stack([np.cos(phases), np.sin(phases)], axis=1).astype(np.float32)
        return self.convert_to_rates(self._respond_to_pairs(pairs, mixing, units))

    def _respond_to_pairs(self, pairs: np.ndarray, mixing: np.ndarray, units: Any) -> np.ndarray:
        """Return the signed responses to the rows `mixing @ pairs`, shape (conditions, phases, units)."""
        rows = (mixing[: len(mixing) // 2] if self.parity else mixing) @ pairs
        responses = self._encode_rows(rows.reshape(-1, rows.shape[2])).reshape(*rows.shape[:2], -1)[..., units]
        return np.hstack([responses, self.parity * responses]) if self.parity else responses


def _multiply_pairs(pairs: np.ndarray) -> np.ndarray:
    """Map (a, b) along axis 1 to (a², b², ab)."""
    products = np.empty((len(pairs), 3, *pairs.shape[2:]), pairs.dtype)
    np.square(pairs, out=products[:, :2])
    np.multiply(pairs[:, 0], pairs[:, 1], out=products[:, 2])
    return products


class FeedforwardRecorder(RowRecorder):
    """Records half-rectified linear units, and then energy units, on grey static stimuli.

    Squared responses are quadratic forms in the cosine and the sine of the phase, so the filters too see only two
    phases. `linear_indices` selects the `filters` that are units, and each row of `pooling` is an energy unit.
    """

    def __init__(self, model: ImageModel, filters: np.ndarray, linear_indices: np.ndarray, pooling: np.ndarray) -> None:
        self.filters = filters
        self.linear_indices = linear_indices
        self.pooling = pooling
        grey = PatchFormat(model.patch_size)
        weights = fold_weights(model.build_preprocessing().matrix, model.patch_format, grey)
        super().__init__(weights, model.contrast_, self._compute_layers, grey, "half")

    def _compute_layers(self, rows: np.ndarray) -> np.ndarray:
        linear = rows @ self.filters.T
        return np.hstack([linear[:, self.linear_indices], np.sqrt(np.square(linear) @ self.pooling.T)])

    def _respond_to_pairs(self, pairs: np.ndarray, mixing: np.ndarray, units: Any) -> np.ndarray:
        """`units` must be in increasing order."""
        indices = np.arange(self.n_units)[units]
        n_linear = len(self.linear_indices)
        quadratic = _multiply_pairs(mixing) * np.array([1, 1, 2], np.float32)
        linear = pairs.reshape(-1, pairs.shape[2]) @ self.filters.T
        linear = linear.reshape(len(pairs), 2, -1)
        pooling = self.pooling[indices[indices >= n_linear] - n_linear]
        energies = _multiply_pairs(linear).reshape(-1, len(self.filters)) @ pooling.T
        responses = np.dstack(
            [
                mixing @ linear[..., self.linear_indices[indices[indices < n_linear]]],
                np.sqrt(np.maximum(quadratic @ energies.reshape(len(pairs), 3, len(pooling)), 0)),
            ]
        )
        if self.contrast:
            responses /= np.sqrt(quadratic @ _multiply_pairs(pairs).mean(axis=2, keepdims=True) + CONTRAST_FLOOR)
        return responses


def create_recorder(
    model: ImageModel | ResponseModel, color: bool = False, moving: bool = False, encode: RowFunction | None = None
) -> ResponseRecorder:
    """Return a recorder of the model's units. Its stimuli are grey and static unless `color` or `moving` is set.

    The units of an `ImageModel` are those of `choose_units`, unless `encode` replaces its estimator.
    """
    full = get_patch_format(model)
    shown = PatchFormat(full.size, color, full.n_frames if moving else 1)
    if not isinstance(model, ResponseModel):
        weights = fold_weights(model.build_preprocessing().matrix, full, shown)
        encode = encode or build_row_encoder(model.estimator_, choose_units(model))
        return RowRecorder(weights, model.contrast_, encode, shown, model.estimator_.rectify)
    if isinstance(model.respond, LinearUnits):
        weights = fold_weights(model.respond.weights.T, full, shown)
        return RowRecorder(weights, False, lambda rows: rows, shown, model.rectify, model.amplitude)
    return ResponseRecorder(
        lambda patches: model.respond(expand_patches(patches, shown, full)),
        full.size,
        model.amplitude,
        model.rectify,
        shown.color,
        shown.n_frames,
    )
