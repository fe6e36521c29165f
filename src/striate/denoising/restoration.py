"""Denoising one plane: predicting its noise tile by tile, and subtracting that without moving the mean."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from striate.denoising.clipping import find_clipping_limits
from striate.denoising.merging import merge_neighbours
from striate.denoising.methods import NetworkMethod, WhiteNoiseMethod
from striate.denoising.noise_model import NoiseModel
from striate.denoising.noise_network import KNOT_COUNT, interpolate_table, locate_knots, smooth_luminance
from striate.denoising.planes import Plane, get_colour_axes
from striate.denoising.tiles import Span
from striate.denoising.white_noise import estimate_white_noise
from striate.images.grey import get_value_range
from striate.runtime.threads import parallel_map, resolve_thread_count, split_range

_MIN_RELATIVE_NOISE = 1e-7  # Of the image's range. Weaker noise is lost in float32's rounding.
_MAX_WHITE_NOISE = 6.0  # In deviations. Gaussian noise never moves a pixel further.
_THREADS_PER_NETWORK_TILE = 4
_MAX_CONCURRENT_TILES = 6  # Bounds the memory on many cores. The other threads share the work within each tile.
_SAMPLE_SIZE = 40_000
_MIN_CLIPPED_SHARE = 1e-3
_MAX_FLOAT32_SAMPLES = 1 << 24  # Above this the noise is held in half precision, to 0.05% of its own size.
_LARGE_IMAGE_TILE_SIDE = 448  # For those images too. It saves about 65 MB.
_BLOCK_PIXELS = 1 << 16
_MAX_DITHERED_MEAN = 4.0

RegionPredictor = Callable[[tuple[np.ndarray, np.ndarray]], np.ndarray]
"""Maps the indices of a tile to the noise in its opponent planes."""


def _build_network_predictor(
    method: NetworkMethod, plane: Plane, neighbours: list[Plane], noise: NoiseModel, offset: float, scale: float
) -> RegionPredictor:
    relative = np.maximum(noise.deviation / scale, 1e-5).reshape(1, KNOT_COUNT, -1)
    table = (2 * np.log(relative)).astype(np.float32)
    low, high = ((noise.intensity[[0, -1]] - offset) / scale * np.sqrt(plane.pixels.shape[2])).tolist()

    def predict_region_noise(region: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        planes, _ = plane.read_region(region, offset, scale, interpolate=True)
        variance = np.exp(interpolate_table(table, locate_knots(smooth_luminance(planes[None]), low, high)))[0]
        if not neighbours:
            return method.predict_noise(planes, variance)
        regions = (neighbour.read_region(region, offset, scale, interpolate=True) for neighbour in neighbours)
        merged, variance = merge_neighbours(planes, variance, regions)
        return planes - merged + method.predict_noise(merged, variance)

    return predict_region_noise


def _build_white_predictor(
    method: WhiteNoiseMethod, plane: Plane, noise: NoiseModel, offset: float, scale: float
) -> RegionPredictor:
    levels = np.sqrt(noise.pixel_fraction @ (noise.sigma_by_intensity / scale) ** 2)
    deviations = np.std((plane.sample_pixels(1_000_000) - offset) / scale @ get_colour_axes(len(levels)).T, axis=0)
    predictors = {
        index: method.build_predictor(np.sqrt(max((deviations[index] / levels[index]) ** 2 - 1, 0.01)))
        for index in np.flatnonzero(levels > 1e-5)
    }

    def predict_region_noise(region: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        planes, _ = plane.read_region(region, offset, scale, interpolate=True)
        result = np.zeros_like(planes)
        for index, predict_plane in predictors.items():
            values = planes[..., index] / float(levels[index])
            result[..., index] = levels[index] * np.clip(
                predict_plane(values - values.mean()), -_MAX_WHITE_NOISE, _MAX_WHITE_NOISE
            )
        return result

    return predict_region_noise


def _predict_in_tiles(predict: RegionPredictor, plane: Plane, tiles: list[tuple[Span, Span]], group_size: int) -> Any:
    """Return the noise in each sample, which is zero at invalid pixels, and its mean over the valid ones."""
    result = np.zeros(plane.pixels.shape, np.float16 if plane.pixels.size > _MAX_FLOAT32_SAMPLES else np.float32)
    axes = get_colour_axes(result.shape[2]).astype(np.float32)

    def fill_tile(tile: tuple[Span, Span]) -> np.ndarray:
        rows, columns = tile
        valid = plane.valid[rows.output, columns.output]
        if not valid.any():
            return np.zeros(len(axes))
        noise = predict((rows.source[:, None], columns.source))[rows.interior, columns.interior]
        noise = np.where(valid[..., None], noise @ axes if len(axes) == 3 else noise, 0)
        result[rows.output, columns.output] = noise
        return noise.sum(axis=0).sum(axis=0, dtype=np.float64)

    sums = [total for group in split_range(len(tiles), group_size) for total in parallel_map(fill_tile, tiles[group])]
    return result, np.sum(sums, axis=0) / np.count_nonzero(plane.valid)


def _build_clipping_correction(
    plane: Plane, sample: np.ndarray, predicted: np.ndarray, sigma: float | None
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that removes the bias of clipped Gaussian noise, or the identity for any other noise."""
    limits = find_clipping_limits(sample)
    if np.mean(limits.measure_headroom(sample) == 0) >= _MIN_CLIPPED_SHARE:
        level = sigma or float(np.mean(estimate_white_noise(plane)))
        if level and limits.explains_residuals(sample.ravel(), (sample - predicted).ravel(), level):
            return lambda values: limits.remove_bias(values, level)
    return lambda values: values


def _create_dither(rows: slice, width: int) -> np.ndarray:
    """Return thresholds in [−½, ½) that are spread evenly in every neighbourhood: the plastic-number lattice."""
    return ((0.5698403 * np.arange(rows.start, rows.stop)[:, None] + 0.7548777 * np.arange(width)) % 1 - 0.5)[..., None]


def restore_plane(
    plane: Plane,
    neighbours: list[Plane],
    noise: NoiseModel,
    method: NetworkMethod | WhiteNoiseMethod,
    sigma: float | None,
    output: np.ndarray,
) -> None:
    """Write the denoised valid pixels of `plane` into `output`. `sigma` is set if the caller declared white noise."""
    if not plane.valid.any():
        return
    sample = plane.sample_pixels(_SAMPLE_SIZE)
    offset = float(sample.mean())
    scale = float(noise.deviation.max())
    if scale <= _MIN_RELATIVE_NOISE * np.ptp(sample):
        np.copyto(output, plane.pixels, where=plane.valid[..., None])
        return
    is_large = plane.pixels.size > _MAX_FLOAT32_SAMPLES and isinstance(method, NetworkMethod)
    tiling = replace(method.tiling, max_side=_LARGE_IMAGE_TILE_SIDE) if is_large else method.tiling
    tiles = tiling.split_image(*plane.valid.shape)
    if isinstance(method, NetworkMethod):
        predict = _build_network_predictor(method, plane, neighbours, noise, offset, scale)
        group_size = min(-(-resolve_thread_count(None) // _THREADS_PER_NETWORK_TILE), _MAX_CONCURRENT_TILES)
        predicted, mean = _predict_in_tiles(predict, plane, tiles, group_size)
    else:
        predict = _build_white_predictor(method, plane, noise, offset, scale)
        predicted, mean = _predict_in_tiles(predict, plane, tiles, _MAX_CONCURRENT_TILES)
        mean *= 0
    sampled_noise = scale * (Plane(predicted, plane.valid, 0).sample_pixels(_SAMPLE_SIZE) - mean)
    correct_clipping = _build_clipping_correction(plane, sample, sampled_noise, sigma)
    limits = get_value_range(plane.pixels) if output.dtype.kind != "f" else None
    # Rounding would erase a signal of less than half a count.
    needs_dither = isinstance(method, NetworkMethod) and np.abs(sample).mean() < _MAX_DITHERED_MEAN

    def write_rows(rows: slice) -> None:
        valid = plane.valid[rows, :, None]
        values = correct_clipping(np.where(valid, plane.pixels[rows], 0) - scale * (predicted[rows] - mean))
        if limits:
            values = np.clip(
                np.rint(values + _create_dither(rows, values.shape[1]) if needs_dither else values), *limits
            )
        np.copyto(output[rows], values, "unsafe", where=valid)

    parallel_map(write_rows, split_range(len(output), max(1, _BLOCK_PIXELS // output.shape[1])))
