"""The layout of a patch: its side, its frames and its colour channels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._validation import check_choice, check_count, check_finite
from striate.exceptions import InvalidInputError


@dataclass(frozen=True)
class PatchFormat:
    """Patches of shape `([n_frames,] size, size[, 3])`. A single frame and a single channel have no axis."""

    size: int
    color: bool = False
    n_frames: int = 1

    def __post_init__(self) -> None:
        check_count("patch_size", self.size)
        check_choice("color", self.color, (False, True))
        check_count("n_frames", self.n_frames)

    def __str__(self) -> str:
        return "×".join(map(str, self.shape))

    @property
    def n_channels(self) -> int:
        """3 for colour, and 1 for grey."""
        return 3 if self.color else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one patch."""
        frame_axis = (int(self.n_frames),) if self.n_frames > 1 else ()
        return (*frame_axis, int(self.size), int(self.size), *((3,) if self.color else ()))

    @property
    def n_values(self) -> int:
        """The number of elements in one patch."""
        return math.prod(self.shape)

    @property
    def pixel_axes(self) -> tuple[int, ...]:
        """The axes of time and space in a stack of patches."""
        return (1, 2, 3) if self.n_frames > 1 else (1, 2)

    def check_patches(self, name: str, values: Any) -> np.ndarray:
        """Return `values` as a finite array of shape (n, *shape)."""
        patches = check_finite(name, values)
        if patches.shape[1:] != self.shape:
            expected = ", ".join(map(str, self.shape))
            raise InvalidInputError(f"{name} must have shape (n, {expected}), got shape {patches.shape}.")
        return patches

    def compute_means(self, patches: np.ndarray) -> np.ndarray:
        """Return the mean of each channel of each patch, over all its frames. It broadcasts against `patches`."""
        return patches.mean(axis=self.pixel_axes, keepdims=True)
