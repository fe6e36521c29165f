"""Presentation of stimuli to a function of patches, with validation of its responses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from striate._validation import check_choice, check_count, check_finite, check_positive
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.patch_format import PatchFormat
from striate.runtime.threads import split_range

ResponseFunction = Callable[[np.ndarray], Any]
"""Maps patches of shape (n, [n_frames,] size, size[, 3]) to responses of shape (n, n_units)."""
StimulusFunction = Callable[[slice], np.ndarray]
"""Maps a slice of the conditions to stimuli of shape (conditions, n_stimuli, *patch_shape)."""
GratingFunction = Callable[[slice, np.ndarray], np.ndarray]
"""Maps a slice of the conditions and some phases to gratings of shape (conditions, phases, *patch_shape).

The phase must enter as cos(... + phase), so that any phase is a weighted sum of the gratings at 0 and π/2.
"""

_MAX_VALUES_PER_CALL = 1_000_000
_ROUNDING_TOLERANCE = 1e-5
"""An excess over the baseline below this fraction of it is rounding error, not a response."""


def subtract_floor(responses: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Return the excess of `responses`, shape (n_units, ...), over each unit's `floor`. Lower responses give 0."""
    floor = floor.reshape(-1, *[1] * (responses.ndim - 1))
    return np.where(responses > floor * (1 + _ROUNDING_TOLERANCE), responses - floor, 0)


def get_phases(n_phases: int) -> np.ndarray:
    """Return equally spaced phases over one cycle, in radians."""
    return np.arange(n_phases) * 2 * np.pi / n_phases


class ResponseRecorder:
    """Calls `respond` on stimuli scaled by `amplitude`, and validates and rectifies the result."""

    def __init__(
        self,
        respond: ResponseFunction,
        size: int,
        amplitude: float,
        rectify: str | None,
        color: bool = False,
        n_frames: int = 1,
    ) -> None:
        if not callable(respond):
            raise InvalidInputError(f"respond must be a function of patches, got {type(respond).__name__}.")
        check_choice("rectify", rectify, (None, "half", "abs"))
        self.respond = respond
        self.size = check_count("size", size, 2)
        self.patch_format = PatchFormat(self.size, color, n_frames)
        self.amplitude = check_positive("amplitude", amplitude)
        self.rectify = rectify
        self.n_units = 0
        self.baseline = self.record(np.zeros((2, *self.patch_format.shape)))[0]
        """The response of each unit to a blank patch."""

    def record(self, patches: np.ndarray) -> np.ndarray:
        """Return the non-negative responses to `patches`, shape (n, n_units)."""
        responses = check_finite("The result of respond", self.respond(self.amplitude * patches))
        actual_shape = responses.shape
        if responses.ndim == 1:
            responses = responses[:, None]
        if not responses.size or responses.shape != (len(patches), self.n_units or responses.size // len(patches)):
            raise InvalidInputError(
                f"respond must return one row a patch, shape ({len(patches)}, {self.n_units or 'n_units'}), "
                f"got shape {actual_shape}."
            )
        self.n_units = responses.shape[1]
        return self.convert_to_rates(responses)

    def convert_to_rates(self, responses: np.ndarray) -> np.ndarray:
        """Rectify signed responses."""
        if self.rectify is None and responses.min() < 0:
            raise InvalidInputError(
                f"respond returned a negative response, {responses.min():.3g}; pass "
                f"{format_parameter('rectify', 'half')} or {format_parameter('rectify', 'abs')}."
            )
        responses = responses.astype(np.result_type(responses, np.float32), copy=False)
        return np.abs(responses) if self.rectify == "abs" else np.maximum(responses, 0)

    def estimate_spontaneous_rates(self, responses: np.ndarray) -> np.ndarray:
        """Return each unit's response to a blank, or the median of its `responses` to gratings if that is lower."""
        # A blank drives some latent variables more than most gratings do. That response is not spontaneous firing.
        rates = self.baseline.astype(np.float64)
        is_active = rates > 0
        if is_active.any():
            medians = np.median(responses[is_active].reshape(is_active.sum(), -1), axis=1)
            rates[is_active] = np.minimum(rates[is_active], medians)
        return rates

    def record_gratings(
        self, create_gratings: GratingFunction, n_conditions: int, n_phases: int, units: Any = slice(None)
    ) -> np.ndarray:
        """Return the responses of `units` to gratings at `get_phases`, shape (units, n_conditions, n_phases)."""
        phases = get_phases(n_phases)
        blocks = self._map_blocks(
            lambda block: self._record_phases(create_gratings, block, phases, units), n_conditions, n_phases
        )
        return blocks.transpose(2, 0, 1)

    def record_own_gratings(self, create_gratings: GratingFunction, n_conditions: int, n_phases: int) -> np.ndarray:
        """Return each unit's responses to its own gratings, shape (n_units, n_conditions, n_phases).

        Condition c of unit u has the index u * n_conditions + c.
        """
        phases = get_phases(n_phases)

        def record_block(block: slice) -> np.ndarray:
            units, columns = np.unique(np.arange(block.start, block.stop) // n_conditions, return_inverse=True)
            return self._record_phases(create_gratings, block, phases, units)[np.arange(len(columns)), :, columns]

        responses = self._map_blocks(record_block, self.n_units * n_conditions, n_phases)
        return responses.reshape(self.n_units, n_conditions, n_phases).astype(np.float64)

    def record_own_stimuli(self, create_stimuli: StimulusFunction) -> np.ndarray:
        """Return each unit's responses to its own stimuli, shape (n_units, n_stimuli). A condition is a unit."""

        def record_block(units: slice) -> np.ndarray:
            responses = self._record_block(create_stimuli(units))
            return responses[np.arange(len(responses)), :, np.arange(units.start, units.stop)]

        return self._map_blocks(record_block, self.n_units, create_stimuli(slice(0, 1)).shape[1]).astype(np.float64)

    def _map_blocks(self, record_block: Callable[[slice], np.ndarray], n_conditions: int, n_stimuli: int) -> np.ndarray:
        """Record blocks of conditions whose stimuli fit in one call of bounded size, and concatenate the results."""
        block_size = max(1, _MAX_VALUES_PER_CALL // (n_stimuli * self.patch_format.n_values))
        return np.concatenate([record_block(block) for block in split_range(n_conditions, block_size)])

    def _record_phases(
        self, create_gratings: GratingFunction, block: slice, phases: np.ndarray, units: Any
    ) -> np.ndarray:
        """Return the responses to one block, shape (conditions, phases, units)."""
        return self._record_block(create_gratings(block, phases))[..., units]

    def _record_block(self, stimuli: np.ndarray) -> np.ndarray:
        return self.record(stimuli.reshape(-1, *self.patch_format.shape)).reshape(*stimuli.shape[:2], -1)
