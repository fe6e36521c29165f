"""Pixels that hold no measurement: finding blanked areas, and substituting values that do not disturb the networks."""

import numpy as np

_BLANK_SIDE = 12
_MIN_BLANK_LINE = 32
_MAX_EQUAL_SHARE = 0.6


def erode_flags(flags: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return, for each `height`×`width` window that fits, whether all of its flags are set."""
    for length in (height, width):
        covered = 1
        while covered < length:
            step = min(covered, length - covered)
            flags = flags[:-step] & flags[step:]
            covered += step
        flags = flags.T
    return flags


def find_blank_areas(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return the pixels in constant squares, rows and columns, such as borders, redactions and saturated highlights.

    In dim photon counts and in drawings most pixels equal their neighbours, so there a constant area is data.
    """
    same_right = valid[:, 1:] & valid[:, :-1]
    same_below = valid[1:] & valid[:-1]
    for samples in np.moveaxis(pixels, 2, 0):
        same_right &= samples[:, 1:] == samples[:, :-1]
        same_below &= samples[1:] == samples[:-1]
    blank = np.zeros(valid.shape, bool)
    if min(valid.shape) < _MIN_BLANK_LINE:
        return blank
    blank[same_right.all(axis=1)] = True
    blank[:, same_below.all(axis=0)] = True
    corners = erode_flags(same_right, _BLANK_SIDE, _BLANK_SIDE - 1) & erode_flags(
        same_below, _BLANK_SIDE - 1, _BLANK_SIDE
    )
    if corners.any():
        blank |= ~erode_flags(~np.pad(corners, _BLANK_SIDE - 1), _BLANK_SIDE, _BLANK_SIDE)
    remaining = (valid & ~blank)[:, 1:]
    if np.count_nonzero(same_right & remaining) > _MAX_EQUAL_SHARE * np.count_nonzero(remaining):
        blank[:] = False
    return blank


def reflect_into_gaps(values: np.ndarray, valid: np.ndarray) -> None:
    """Overwrite each invalid pixel with its mirror image about the nearest valid one, which preserves the noise."""
    from scipy.ndimage import distance_transform_edt

    gaps = np.array(np.nonzero(~valid))
    nearest = distance_transform_edt(~valid, return_distances=False, return_indices=True)[:, *gaps]
    mirrored = np.clip(2 * nearest - gaps, 0, np.array(valid.shape)[:, None] - 1)
    values[*gaps] = values[*np.where(valid[*mirrored], mirrored, nearest)]


def interpolate_small_gaps(values: np.ndarray, valid: np.ndarray) -> None:
    """Overwrite each invalid pixel that lies between two valid ones with the mean of such pairs."""
    rows, columns = np.nonzero(~valid)
    padded = np.pad(valid, 1)
    total = np.zeros((len(rows), values.shape[2]), values.dtype)
    weights = np.zeros((len(rows), 1), values.dtype)
    for down, right, weight in ((0, 1, 1.0), (1, 0, 1.0), (1, 1, 0.2), (1, -1, 0.2)):
        paired = padded[rows + 1 + down, columns + 1 + right] & padded[rows + 1 - down, columns + 1 - right]
        y, x = rows[paired], columns[paired]
        total[paired] += weight * (values[y + down, x + right] + values[y - down, x - right])
        weights[paired] += 2 * weight
    small = weights[:, 0] > 0
    values[rows[small], columns[small]] = total[small] / weights[small]
