"""The architecture of the two networks, and their weights before training."""

import math
from dataclasses import dataclass

import numpy as np

from striate.denoising.cosines import create_cosine_patches
from striate.denoising.network import BAND_COUNT, STRIDES_PER_PATCH, Weights
from striate.denoising.noise_network import FILTER_SCALES, KNOT_COUNT

PLANE_COUNTS = {"grey": 1, "colour": 3}
"""The prefix of each network's weights, and the number of planes that it denoises jointly."""


@dataclass(frozen=True)
class PassSize:
    """The sizes of one pass."""

    stride: int
    coefficient_count: int
    cause_count: int
    lateral_step_count: int


_PASS_SIZES = {
    "grey": ((2, 48, 64, 2), (4, 64, 96, 4), (8, 32, 128, 4), (4, 48, 96, 4), (2, 48, 64, 3), (2, 48, 64, 3)),
    "colour": ((2, 64, 64, 2), (4, 64, 96, 3), (8, 48, 128, 4), (4, 48, 96, 3), (2, 64, 64, 3), (2, 64, 64, 3)),
}
_NOISE_FILTER_COUNT = 32
_NOISE_WIDTH = 96


def _create_filters(count: int, size: int, plane_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return windowed cosines of low frequency, `(count, size, size, planes)`, and each one's index in the table."""
    frequencies = np.hypot(*np.indices((size, size))).ravel()[1:]
    priorities = np.outer([1, 2, 2][:plane_count], frequencies)
    planes, indices = np.divmod(np.argsort(priorities, axis=None, kind="stable")[:count], len(frequencies))
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 0.5
    cosines = create_cosine_patches(size)[1 + indices].reshape(count, size, size) * np.outer(window, window)
    filters = 0.05 / size * rng.standard_normal((count, size, size, plane_count))
    filters[np.arange(count), :, :, planes] += cosines / np.linalg.norm(cosines, axis=(1, 2), keepdims=True)
    bands = np.clip(np.log2(2 * size / frequencies[indices]) - 0.3, 0, BAND_COUNT - 1).astype(int)
    return filters, bands * plane_count + planes


def _create_matrix(rng: np.random.Generator, gain: float, *shape: int) -> np.ndarray:
    return gain * rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))


def _create_pass(size: PassSize, previous: PassSize | None, plane_count: int, rng: np.random.Generator) -> Weights:
    m = size.coefficient_count
    d = size.cause_count
    filters, bands = _create_filters(m, STRIDES_PER_PATCH * size.stride, plane_count, rng)
    sees_noise = previous is not None and size.stride == 2
    weights = {
        "analysis": np.concatenate([filters, 0.2 * filters], axis=3) if sees_noise else filters,
        "synthesis": filters * 0.5 / STRIDES_PER_PATCH**2,
        "noise_mixing": 5.0 * np.eye(BAND_COUNT * plane_count)[bands],
        "noise_drive": _create_matrix(rng, 0.1, d, BAND_COUNT * plane_count),
        "drive": _create_matrix(rng, 0.4, d, m),
        "signed_drive": _create_matrix(rng, 0.15, d, m),
        "components": _create_matrix(rng, 0.1, m, d),
        "means": _create_matrix(rng, 0.01, m, d),
        "bias": np.full(m, -1.0),
        "own": np.full(m, 0.7),
    }
    for step in range(size.lateral_step_count):
        weights[f"lateral{step}"] = _create_matrix(rng, 0.2, d, 3, 3, d)
        weights[f"threshold{step}"] = np.zeros(d)
    if previous is not None and previous.stride != size.stride:
        fine, coarse = sorted((previous, size), key=lambda item: item.stride)
        weights["carry"] = _create_matrix(rng, 0.5, coarse.cause_count, 2, 2, fine.cause_count)
    return weights


def _create_noise_network(plane_count: int, rng: np.random.Generator) -> Weights:
    band_count = BAND_COUNT * plane_count
    table_size = KNOT_COUNT * band_count
    width = _NOISE_WIDTH
    weights = {
        "context": _create_matrix(rng, 0.2, width, 3, 3, width),
        "summary": _create_matrix(rng, 0.3, width, width),
    }
    for factor, _ in FILTER_SCALES:
        filters = _create_filters(63 * plane_count, 8, plane_count, rng)[0]
        weights[f"filters{factor}"] = filters[np.linspace(0, len(filters) - 1, _NOISE_FILTER_COUNT).astype(int)]
    layers = {
        "cell1": (0.7, 2 * width, 2 * len(FILTER_SCALES) * _NOISE_FILTER_COUNT + 4),
        "cell2": (1.0, width, 2 * width),
        "first": (0.1, 2 * band_count, width),
        "revise": (1.0, width, width + band_count),
        "second": (0.1, 2 * band_count, width),
        "table1": (0.7, 2 * width, 2 * table_size + 1 + width),
        "table2": (1.0, width, 2 * width),
        "table3": (0.02, 2 * table_size, width),
    }
    for name, (gain, outputs, inputs) in layers.items():
        weights[name] = _create_matrix(rng, gain, outputs, inputs)
        weights[f"{name}_bias"] = np.zeros(outputs)
    return weights


def create_weights(network: str, rng: np.random.Generator, sizes: list[PassSize] | None = None) -> Weights:
    """Return the untrained weights of the "grey" or "colour" network: "<pass index>/<role>" and "noise/<role>"."""
    plane_count = PLANE_COUNTS[network]
    sizes = sizes or [PassSize(*size) for size in _PASS_SIZES[network]]
    groups = {
        str(index): _create_pass(size, previous, plane_count, rng)
        for index, (size, previous) in enumerate(zip(sizes, [None, *sizes], strict=False))
    }
    groups["noise"] = _create_noise_network(plane_count, rng)
    return {
        f"{prefix}/{role}": array.astype(np.float32)
        for prefix, group in groups.items()
        for role, array in group.items()
    }
