"""The network that reads a table of noise variances from an image.

The table holds a log variance for each intensity knot, frequency band and opponent plane. Every 16×16 cell of the image
proposes variances from the energies of learned filters, with a weight for how far each proposal can be trusted. The
proposals are averaged around each knot, revised once against that average, and averaged again. Cells are pooled as a
set, so any sample of an image's cells gives a table, and the table scales with the image's units.
"""

from typing import NamedTuple

import numpy as np
from array_api_compat import device

from striate.denoising.network import Weights
from striate.denoising.operations import average_blocks, rectify
from striate.runtime.arrays import Array, get_namespace
from striate.solvers.convolution import correlate

KNOT_COUNT = 8
CELL_SIZE = 16
BAND_STRIDES = (2, 2, 4, 8, 16)
FILTER_SCALES = ((1, 4), (2, 2), (4, 2))
"""The downsampling factor of each bank of 8×8 filters, and its stride after downsampling."""
OPPONENT_AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
"""Orthonormal rows that turn RGB into luminance, red-blue and green-magenta planes."""

_MAX_LOGIT = 7.0
_MIN_ENERGY = 1e-9  # For an image of unit variance.


class Cells(NamedTuple):
    """The description of each cell, `(n, cells, ...)`."""

    hidden: Array
    level: Array
    """The mean log energy of the filters."""
    position: Array
    """The intensity, in knots."""


def compute_band_energies(planes: Array) -> list[Array]:
    """Return the mean squared orthonormal Haar details of each band, at the strides of `BAND_STRIDES`."""
    energies = []
    for level in range(4):
        a, b, c, d = (planes[:, row::2, column::2] for row in (0, 1) for column in (0, 1))
        diagonal = (a - b - c + d) ** 2 / 4
        axial = ((a + b - c - d) ** 2 + (a - b + c - d) ** 2) / 8
        energies += [diagonal, axial] if level == 0 else [(diagonal + 2 * axial) / 3]
        planes = (a + b + c + d) / 2
    return energies


def smooth_luminance(planes: Array) -> Array:
    """Return the mean of the first plane over 6×6 pixels, at stride 2: `(n, H/2, W/2, 1)`."""
    xp = get_namespace(planes)
    means = average_blocks(planes[..., :1], 2)
    rows = xp.concat([means[:, :1], means, means[:, -1:]], axis=1)
    means = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    columns = xp.concat([means[:, :, :1], means, means[:, :, -1:]], axis=2)
    return (columns[:, :, :-2] + columns[:, :, 1:-1] + columns[:, :, 2:]) / 9


def locate_knots(luminance: Array, low: Array, high: Array) -> Array:
    """Map luminance to [0, KNOT_COUNT − 1], by the square root of its share of the range from `low` to `high`."""
    xp = get_namespace(luminance)
    return (KNOT_COUNT - 1) * xp.sqrt(xp.clip((luminance - low) / (high - low + 1e-20), 0.0, 1.0))


def _measure_knot_distances(position: Array) -> Array:
    xp = get_namespace(position)
    return xp.abs(position - xp.arange(KNOT_COUNT, dtype=position.dtype, device=device(position)))


def interpolate_table(table: Array, position: Array) -> Array:
    """Return the rows of `table`, `(n, KNOT_COUNT, bands)`, interpolated at `position`, `(n, ..., 1)`."""
    xp = get_namespace(table)
    weights = rectify(1 - _measure_knot_distances(xp.reshape(position, (position.shape[0], -1, 1))))
    return xp.reshape(weights @ table, (*position.shape[:-1], table.shape[2]))


def _apply_layer(weights: Weights, name: str, values: Array) -> Array:
    return values @ weights[name].T + weights[f"{name}_bias"]


def describe_cells(weights: Weights, planes: Array, position: Array, step: Array) -> Cells:
    """Describe the cells of `planes`, `(n, H, W, planes)`, which is in units of the whole image's deviation.

    H and W are multiples of `CELL_SIZE`. `position` is the result of `locate_knots`, at stride 2. `step`,
    `(n, 1, 1, 1)`, is the quantisation step of an 8-bit image and otherwise 0. It is the only cue that tells a strong
    texture from a camera's weak, correlated noise on a plain wall.
    """
    xp = get_namespace(planes)
    log_means = []
    peakedness = []
    for factor, stride in FILTER_SCALES:
        filters = weights[f"filters{factor}"]
        filters = filters - xp.mean(filters, axis=(1, 2), keepdims=True)
        energy = correlate(average_blocks(planes, factor), filters, stride, mirror=True) ** 2 + _MIN_ENERGY
        side = CELL_SIZE // (factor * stride)
        log_means.append(xp.log(average_blocks(energy, side)))
        # The mean magnitude is a fixed share of the RMS for Gaussian noise, and a smaller one for edges and texture.
        peakedness.append(log_means[-1] - 2 * xp.log(average_blocks(xp.sqrt(energy), side)))
    log_mean = xp.concat(log_means, axis=3)
    level = xp.mean(log_mean, axis=3, keepdims=True)
    position = average_blocks(position, CELL_SIZE // 2)
    contrast = xp.clip(level, -9.0, 3.0) / 3 + 1
    features = [(log_mean - level) / 2, 3 * xp.concat(peakedness, axis=3) - 1.5, contrast, position / 3.5 - 1]
    has_step = xp.ones_like(level) * xp.astype(step > 0, level.dtype)
    features += [has_step, has_step * xp.clip(level - 2 * xp.log(step + 1e-20) - 3, -6.0, 8.0)]
    hidden = rectify(_apply_layer(weights, "cell1", xp.concat(features, axis=3)))
    hidden = rectify(_apply_layer(weights, "cell2", hidden))
    hidden = hidden + correlate(hidden, weights["context"])
    return Cells(*(xp.reshape(maps, (maps.shape[0], -1, maps.shape[3])) for maps in (hidden, level, position)))


def _average_proposals(output: Array, cells: Cells) -> tuple[Array, Array, Array, Array]:
    """Return each cell's proposal, their weighted mean at each knot, its share of the weight, and a mean cell."""
    xp = get_namespace(output)
    band_count = output.shape[2] // 2
    proposal = cells.level + output[..., :band_count]
    trust = xp.exp(_MAX_LOGIT * xp.tanh(output[..., band_count:] / _MAX_LOGIT))
    nearness = xp.exp(-(_measure_knot_distances(cells.position) ** 2)).mT + 1e-7
    evidence = nearness @ trust
    overall = xp.mean(trust, axis=2, keepdims=True)
    summary = overall.mT @ cells.hidden / xp.sum(overall, axis=1, keepdims=True)
    share = evidence / xp.sum(evidence, axis=1, keepdims=True)
    return proposal, nearness @ (trust * proposal) / evidence, share, summary


def estimate_table(weights: Weights, cells: Cells) -> Array:
    """Return log noise variances, `(n, KNOT_COUNT, bands)`. The last axis runs over planes within each band."""
    xp = get_namespace(cells.hidden)
    count = cells.hidden.shape[0]
    proposal, table, share, summary = _average_proposals(_apply_layer(weights, "first", cells.hidden), cells)
    excess = xp.tanh((proposal - interpolate_table(table, cells.position)) / 3)
    revised = _apply_layer(weights, "revise", xp.concat([cells.hidden, 3 * excess], axis=2))
    cells = cells._replace(hidden=rectify(revised + summary @ weights["summary"].T))
    _, table, share, summary = _average_proposals(_apply_layer(weights, "second", cells.hidden), cells)
    band_means = xp.sum(share * table, axis=1, keepdims=True)
    centre = xp.mean(band_means, axis=2, keepdims=True)
    features = [(table - centre) / 2, xp.log(share + 1e-4) / 3 + 1, xp.clip(centre, -9.0, 3.0) / 3 + 1, summary]
    hidden = xp.concat([xp.reshape(feature, (count, -1)) for feature in features], axis=1)
    hidden = rectify(_apply_layer(weights, "table2", rectify(_apply_layer(weights, "table1", hidden))))
    output = xp.reshape(_apply_layer(weights, "table3", hidden), (count, 2, KNOT_COUNT, -1))
    return band_means + (0.5 + 0.5 * xp.tanh(output[:, 0])) * (table - band_means) + output[:, 1]
