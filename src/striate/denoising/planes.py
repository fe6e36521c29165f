"""One grey or RGB plane of a stack, with its defects located, and its conversion to the networks' input."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from striate.denoising.hot_pixels import find_hot_pixels
from striate.denoising.missing import find_blank_areas, interpolate_small_gaps, reflect_into_gaps
from striate.denoising.noise_network import OPPONENT_AXES

_CACHED_PLANES = 30  # A plane and all of its neighbours.


def get_colour_axes(plane_count: int) -> np.ndarray:
    """Return orthonormal rows that turn 1 or 3 samples into planes that are nearly independent."""
    return OPPONENT_AXES if plane_count == 3 else np.eye(1)


@dataclass(frozen=True)
class Plane:
    """The pixels of one plane, `(H, W, 1 or 3)`, in their stored type and with hot pixels replaced."""

    pixels: np.ndarray
    valid: np.ndarray
    """`(H, W)`: false at the pixels that are neither read nor changed."""
    hot_pixel_count: int

    def read_region(
        self, region: tuple[Any, Any], offset: float, scale: float, interpolate: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 opponent planes of (pixels − offset) / scale with gaps filled, and the validity mask."""
        valid = self.valid[region]
        pixels = self.pixels[region]
        with np.errstate(over="ignore", invalid="ignore"):  # A no-data marker may be the largest float.
            values = np.subtract(pixels, offset, dtype=np.result_type(pixels.dtype, np.float32))
            values = (values / scale).astype(np.float32, order="C", copy=False)
        if not valid.any():
            values[:] = 0
        elif not valid.all():
            reflect_into_gaps(values, valid)
            if interpolate:
                interpolate_small_gaps(values, valid)
        return (values @ OPPONENT_AXES.T.astype(np.float32) if values.shape[2] == 3 else values), valid

    def sample_pixels(self, count: int) -> np.ndarray:
        """Return up to about `count` valid pixels on a regular grid, `(n, samples)` in float64."""
        step = max(1, int(np.sqrt(np.count_nonzero(self.valid) / count)))
        grid = np.s_[::step, ::step] if self.valid[::step, ::step].any() else np.s_[:, :]
        return self.pixels[grid][self.valid[grid]].astype(np.float64)


class Stack:
    """The planes of one channel, `(T, Z, H, W, 1 or 3)`.

    Set `find_defects` before the first `get_plane` to have blanked areas and hot pixels located.
    """

    def __init__(self, pixels: np.ndarray, mask: np.ndarray | None) -> None:
        self.pixels = pixels
        self.mask = mask
        self.find_defects = False
        self.indices = list(np.ndindex(pixels.shape[:2]))
        self._planes: dict[tuple[int, ...], Plane] = {}
        # Grey that was saved as RGB has one realisation of the noise, not three.
        self.plane_count = 1 if all(map(self._is_grey, self.indices)) else 3

    def _find_valid_pixels(self, index: tuple[int, ...]) -> np.ndarray:
        valid = np.ones(self.pixels.shape[2:4], bool)
        for sample in range(self.pixels.shape[4]):
            if self.mask is not None:
                valid &= self.mask[index][..., sample]
            if self.pixels.dtype.kind == "f":
                valid &= np.isfinite(self.pixels[index][..., sample])
        return valid

    def _is_grey(self, index: tuple[int, ...]) -> bool:
        first, *others = np.moveaxis(self.pixels[index], 2, 0)
        return not any(((other != first) & self._find_valid_pixels(index)).any() for other in others)

    def get_plane(self, index: tuple[int, ...]) -> Plane:
        """Return the plane at (t, z). The most recently used planes are cached."""
        self._planes[index] = self._planes.pop(index) if index in self._planes else self._prepare_plane(index)
        if len(self._planes) > _CACHED_PLANES:
            del self._planes[next(iter(self._planes))]
        return self._planes[index]

    def _prepare_plane(self, index: tuple[int, ...]) -> Plane:
        pixels = self.pixels[index][..., : self.plane_count]
        valid = self._find_valid_pixels(index)
        if not self.find_defects:
            return Plane(pixels, valid, 0)
        valid &= ~find_blank_areas(pixels, valid)
        defects = [find_hot_pixels(pixels[..., sample], valid) for sample in range(self.plane_count)]
        positions = {position for rows, columns, _ in defects for position in zip(rows, columns, strict=True)}
        if positions:
            pixels = pixels.copy()
            for sample, (rows, columns, values) in enumerate(defects):
                pixels[rows, columns, sample] = values if pixels.dtype.kind == "f" else np.rint(values)
        return Plane(pixels, valid, len(positions))
