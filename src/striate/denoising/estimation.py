"""One noise model for a whole stack, from a bounded sample of its pixels."""

from dataclasses import replace
from typing import Any

import numpy as np

from striate.denoising import limits, noise_network
from striate.denoising.drawings import is_drawing
from striate.denoising.network import BAND_COUNT, Weights
from striate.denoising.noise_model import NoiseModel, compute_knot_intensities, create_white_noise_model
from striate.denoising.noise_network import CELL_SIZE, KNOT_COUNT, Cells
from striate.denoising.operations import average_blocks
from striate.denoising.planes import Plane, Stack
from striate.denoising.white_noise import estimate_white_noise
from striate.runtime.threads import parallel_map

_MAX_PLANE_COUNT = 8
_MAX_WINDOW_COUNT = 32
_WINDOW_SIDE = 256
_MIN_IMAGE_SIDE = 2 * CELL_SIZE
_MIN_VALID_SHARE = 0.75  # Of the share in the most complete cell or window.
_MIN_DISTINCT_VALUES = 3
_MAX_QUANTIZED_LEVELS = 256
_MAX_WHITE_LOG_SPREAD = 0.08
_MAX_WHITE_DISAGREEMENT = 0.12


def _select_evenly(items: list[Any], count: int) -> list[Any]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _select_windows(plane: Plane, max_count: int) -> list[tuple[slice, slice]]:
    """Return the whole plane if it is small, or else windows spread over its valid pixels. All are whole cells."""
    sides = [length // CELL_SIZE * CELL_SIZE for length in plane.valid.shape]
    if sides[0] * sides[1] <= max_count * _WINDOW_SIDE**2 // 2:
        return [(slice(sides[0]), slice(sides[1]))]
    spans = []
    for length in sides:
        side = min(length, _WINDOW_SIDE)
        starts = np.linspace(0, length - side, -(-length // side), dtype=int) // CELL_SIZE * CELL_SIZE
        spans.append([slice(start, start + side) for start in starts])
    windows = [(rows, columns) for rows in spans[0] for columns in spans[1]]
    counts = np.array([np.count_nonzero(plane.valid[window]) for window in windows])
    order = np.random.default_rng(0).permutation(np.flatnonzero(counts >= _MIN_VALID_SHARE * counts.max()))
    return [windows[index] for index in order[:max_count]]


def _measure_step(sample: np.ndarray) -> float:
    """Return the spacing of values that were quantised to about 8 bits, or 0 for any others."""
    values = np.unique(sample)
    return float(np.median(np.diff(values))) if len(values) <= _MAX_QUANTIZED_LEVELS else 0.0


def _sample_details(regions: list[tuple[np.ndarray, np.ndarray]], positions: list[np.ndarray]) -> np.ndarray:
    """Return the horizontal Haar details of the first plane at valid pixels, and their positions: `(2, n)`."""
    samples = []
    for (values, valid), position in zip(regions, positions, strict=True):
        sums = values[::2, :, 0] + values[1::2, :, 0]
        samples.append(np.array([(sums[:, ::2] - sums[:, 1::2]) / 2, position[0, :, :, 0]])[:, valid[::2, ::2]])
    return np.concatenate(samples, axis=1)


def _measure_white_levels(planes: list[Plane]) -> np.ndarray:
    return np.median([estimate_white_noise(plane) for plane in planes], axis=0)


def _run_network(weights: Weights, planes: list[Plane], offset: float, scale: float, step: float) -> NoiseModel:
    plane_count = planes[0].pixels.shape[2]
    windows = [
        (plane, window) for plane in planes for window in _select_windows(plane, _MAX_WINDOW_COUNT // len(planes))
    ]
    regions = parallel_map(lambda item: item[0].read_region(item[1], offset, scale), windows)
    luminances = [noise_network.smooth_luminance(values[None]) for values, _ in regions]
    low = min(luminance.min() for luminance in luminances)
    high = max(luminance.max() for luminance in luminances)
    positions = [noise_network.locate_knots(luminance, low, high) for luminance in luminances]

    relative_step = np.full((1, 1, 1, 1), step / scale, np.float32)

    def describe_region(index: int) -> Cells:
        return noise_network.describe_cells(weights, regions[index][0][None], positions[index], relative_step)

    described = parallel_map(describe_region, range(len(regions)))
    shares = np.concatenate(
        [average_blocks(np.float32(valid[None, ..., None]), CELL_SIZE).ravel() for _, valid in regions]
    )
    usable = shares >= _MIN_VALID_SHARE * shares.max()
    cells = Cells(*(np.concatenate(parts, axis=1)[:, usable] for parts in zip(*described, strict=True)))
    table = noise_network.estimate_table(weights, cells).astype(np.float64)
    deviation = np.exp(table / 2).reshape(KNOT_COUNT, BAND_COUNT, plane_count)
    pixel_fraction = noise_network.interpolate_table(np.eye(KNOT_COUNT)[None], cells.position)[0].mean(axis=0)
    if not step:  # 8-bit data lack the dynamic range for very bright sources, and JPEG's details are mostly zero.
        deviation = limits.limit_to_median_detail(deviation, *_sample_details(regions, positions))
    deviation = limits.limit_extrapolation(deviation, pixel_fraction)
    intensity = offset + scale * compute_knot_intensities(float(low), float(high)) / np.sqrt(plane_count)
    if plane_count == 1:  # In colour, low-frequency chroma noise distinguishes camera noise from texture.
        unlimited = NoiseModel(deviation, intensity, pixel_fraction)
        means = np.concatenate([average_blocks(luminance, CELL_SIZE // 2).ravel() for luminance in luminances])
        deviation = limits.limit_on_texture(
            deviation, unlimited.sigma_by_band[:, 0], means[usable].std() / unlimited.sigma
        )
    return NoiseModel(scale * deviation, intensity, pixel_fraction)


def estimate_stack_noise(stack: Stack, weights: Weights | None) -> NoiseModel:
    """Return the noise model from the network with these `weights`; without them, or for a tiny image, white noise."""
    indices = _select_evenly(stack.indices, _MAX_PLANE_COUNT)
    if not any(stack.get_plane(index).valid.any() for index in indices):
        indices = _select_evenly(
            [index for index in stack.indices if stack.get_plane(index).valid.any()], _MAX_PLANE_COUNT
        )
    planes = [plane for plane in map(stack.get_plane, indices) if plane.valid.any()]
    no_noise = np.zeros(stack.plane_count)
    if not planes:
        return create_white_noise_model(no_noise)
    sample = np.concatenate([plane.sample_pixels(20_000 // len(planes)) for plane in planes])
    extremes = sample.min(), sample.max()
    if max(len(np.unique(values)) for values in sample.T) < _MIN_DISTINCT_VALUES or all(map(is_drawing, planes)):
        return create_white_noise_model(no_noise, *extremes)
    if weights is None or min(planes[0].valid.shape) < _MIN_IMAGE_SIDE:
        return create_white_noise_model(_measure_white_levels(planes), *extremes)
    span = extremes[1] - extremes[0]
    scale = span * np.sqrt(np.var(sample / span, axis=0).mean())
    noise = _run_network(weights, planes, float(sample.mean()), float(scale), _measure_step(sample))
    # White noise has one parameter, which a direct measurement finds more precisely than the network finds its table.
    # In colour the table is precise enough.
    if stack.plane_count == 3:
        return noise
    log_ratios = np.log(noise.deviation / noise.sigma)
    if np.sqrt(noise.pixel_fraction @ np.mean(log_ratios**2, axis=(1, 2))) < _MAX_WHITE_LOG_SPREAD:
        ratios = _measure_white_levels(planes) / noise.sigma
        if np.abs(ratios - 1).max() < _MAX_WHITE_DISAGREEMENT:
            return replace(noise, deviation=np.full_like(noise.deviation, ratios.mean() * noise.sigma))
    return noise
