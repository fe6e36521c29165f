"""Telling text and drawings from noise. Both have fine detail, but noise leaves no nearby pixels exactly equal."""

import numpy as np

from striate.denoising.missing import erode_flags
from striate.denoising.planes import Plane

CONSTANT_CELL_SIZE = 3
_CELL_RADIUS = 4
_MIN_EQUAL_SHARE = 0.2
_MAX_ISOLATED_SHARE = 0.1
_MIN_NOISY_SHARE = 0.03
_SAMPLED_ROW_COUNT = 200


def find_constant_surroundings(pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Return, for each 3×3 cell, whether a cell within `_CELL_RADIUS` is constant or, given `valid`, wholly invalid."""
    size = CONSTANT_CELL_SIZE
    height, width = (side // size * size for side in pixels.shape[:2])
    grids = [np.s_[row:height:size, column:width:size] for row, column in np.ndindex(size, size)]
    is_constant = np.all([pixels[grid] == pixels[grids[0]] for grid in grids[1:]], axis=0).all(axis=2)
    if valid is not None:
        valid_counts = np.sum([valid[grid] for grid in grids], axis=0, dtype=np.uint8)
        is_constant = np.where(valid_counts == size**2, is_constant, valid_counts == 0)
    side = 2 * _CELL_RADIUS + 1
    return ~erode_flags(~np.pad(is_constant, (_CELL_RADIUS, _CELL_RADIUS + 1)), side, side)


def is_drawing(plane: Plane) -> bool:
    """Return whether nearly all of the plane lies close to constant areas, and its detail is not isolated counts."""
    height, width = plane.valid.shape
    if min(height, width) < CONSTANT_CELL_SIZE:
        return False
    rows = np.arange(1, height - 1, max(1, height // _SAMPLED_ROW_COUNT))
    cross = [
        (rows, np.s_[1:-1]),
        (rows, np.s_[2:]),
        (rows, np.s_[:-2]),
        (rows - 1, np.s_[1:-1]),
        (rows + 1, np.s_[1:-1]),
    ]
    usable = np.all([plane.valid[index] for index in cross], axis=0)
    centre, right, *others = (plane.pixels[index][..., 0] for index in cross)
    differs = usable & (centre != right)
    if differs.sum() > (1 - _MIN_EQUAL_SHARE) * usable.sum():
        return False
    # Dim photon counts have constant areas too, but most of their other pixels stand alone.
    if np.sum(differs & np.all([other == right for other in others], axis=0)) > _MAX_ISOLATED_SHARE * differs.sum():
        return False
    noisy_cell_count = np.count_nonzero(~find_constant_surroundings(plane.pixels, plane.valid)[:-1, :-1])
    return bool(noisy_cell_count * CONSTANT_CELL_SIZE**2 < _MIN_NOISY_SHARE * np.count_nonzero(plane.valid))
