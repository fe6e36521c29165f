"""Segmentation of one image into regions of trained textures.

Overlapping windows are classified, which gives regions with coarse boundaries. Then two steps alternate: a linear
discriminant fitted to this image's own regions moves the boundaries, and each region is classified again from the
largest square inside it. Regions are held on a grid of cells, 16 to the side of a window.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy import ndimage
from skimage.measure import label as label_components

from striate.runtime.threads import parallel_map, split_range
from striate.texture.filter_bank import FilterBank
from striate.texture.planes import crop_planes, zoom_plane

SquareClassifier = Callable[[np.ndarray], np.ndarray]
"""Maps the planes of a square to a probability for each label."""

MIN_WINDOW_SIZE = 16
_WINDOW_CELLS = 16
_MIN_REGION_CELLS = 9  # The side of the square that a region must contain.
_ROUND_COUNT = 3
_BOUNDARY_STEP_COUNT = 2
_SMOOTHING_CELLS = 2.5
_ENERGY_FLOOR = 0.01  # Relative to the mean energy.
_SHRINKAGE = 0.05
_BLOCK_CELLS = 65_536


def _classify_windows(planes: np.ndarray, classify: SquareClassifier, window_size: int, cell_size: int) -> np.ndarray:
    """Label each cell by the votes of half-overlapping windows, each of which counts most at its centre."""
    shape = planes.shape[1:]
    side = min(window_size, *shape)
    tops, lefts = (
        np.linspace(0, length - side, math.ceil(2 * (length - side) / side) + 1, dtype=int) for length in shape
    )
    probabilities = parallel_map(lambda corner: classify(crop_planes(planes, *corner, side)), product(tops, lefts))
    grid = np.array(probabilities, np.float32).reshape(len(tops), len(lefts), -1)
    rows, columns = (
        np.interp(
            (np.arange(math.ceil(length / cell_size)) + 0.5) * cell_size, starts + side / 2, np.arange(len(starts))
        )
        for length, starts in zip(shape, (tops, lefts), strict=True)
    )
    points = np.meshgrid(rows, columns, indexing="ij")
    labels = np.zeros(points[0].shape, int)
    best_votes = np.zeros(points[0].shape, np.float32)
    for label in range(grid.shape[2]):
        votes = ndimage.map_coordinates(grid[..., label], points, order=1, mode="nearest")
        labels[votes > best_votes] = label
        np.maximum(best_votes, votes, out=best_votes)
    return labels


def _describe_cells(planes: np.ndarray, bank: FilterBank, cell_size: int) -> np.ndarray:
    """Return `(rows, columns, n)` descriptors: each plane's mean, and each filter's log energy at two scales."""
    padding = [(0, -length % cell_size) for length in planes.shape[1:]]
    padded = np.pad(planes, [(0, 0), *padding], "symmetric")
    shape = padded.shape[1] // cell_size, padded.shape[2] // cell_size
    count = bank.filter_count
    descriptors = np.empty((*shape, len(planes) + 2 * count), np.float32)
    means = padded.reshape(len(planes), shape[0], cell_size, shape[1], cell_size).mean(axis=(2, 4))
    descriptors[..., : len(planes)] = means.transpose(1, 2, 0)
    filters = bank.matrices[0, :count]
    for octave, samples in enumerate((cell_size, max(1, cell_size // 2))):  # Patches along the side of a cell.
        plane = zoom_plane(padded[0], samples / cell_size)
        plane = np.pad(plane, ((bank.support - 1) // 2, bank.support // 2), "symmetric")
        energies = descriptors[..., len(planes) + octave * count :][..., :count]
        for row in range(shape[0]):
            band = plane[row * samples : (row + 1) * samples + bank.support - 1]
            responses = np.hstack([filters @ patches for patches in bank.iterate_patches(band, 1)])
            energies[row] = np.square(responses).reshape(count, samples, -1, samples).mean(axis=(1, 3)).T
        energies += _ENERGY_FLOOR * (energies.mean() or 1)
        np.log(energies, out=energies)
    return descriptors


def _measure_depths(mask: np.ndarray) -> np.ndarray:
    """Return, for each cell, the k for which a centred square of 2k − 1 cells is the largest inside `mask`."""
    return ndimage.distance_transform_cdt(np.pad(mask, 1), metric="chessboard")[1:-1, 1:-1]


def _find_regions(labels: np.ndarray) -> np.ndarray:
    """Number the connected regions from 1, and give the cells of thin ones to the nearest of the others."""
    regions = label_components(labels + 1, connectivity=1)
    side = min(_MIN_REGION_CELLS, *labels.shape)
    is_interior = ndimage.minimum_filter(regions, side, mode="constant") == ndimage.maximum_filter(regions, side)
    if not is_interior.any():
        return regions
    is_thin = ~np.isin(regions, regions[is_interior])
    nearest = ndimage.distance_transform_edt(is_thin, return_distances=False, return_indices=True)
    return label_components(regions[tuple(nearest)], connectivity=1)


def _list_boxes(regions: np.ndarray, margin: int = 0) -> Sequence[tuple[int, tuple[slice, ...]]]:
    """Return the number and the bounding box, enlarged by `margin` cells, of each region that has cells."""
    return [
        (number, tuple(slice(max(0, span.start - margin), span.stop + margin) for span in box))
        for number, box in enumerate(ndimage.find_objects(regions), 1)
        if box is not None
    ]


def _move_boundaries(regions: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    """Give each cell to the nearby region of highest smoothed posterior under Gaussians of shared covariance."""
    boxes = _list_boxes(regions, _WINDOW_CELLS)
    means = np.zeros((regions.max() + 1, descriptors.shape[2]), np.float32)
    for number, box in boxes:
        means[number] = descriptors[box].mean(axis=(0, 1), where=(regions[box] == number)[..., None])
    covariance = np.zeros((descriptors.shape[2],) * 2)
    for rows in split_range(len(regions), max(1, _BLOCK_CELLS // regions.shape[1])):
        residuals = (descriptors[rows] - means[regions[rows]]).reshape(-1, len(covariance))
        covariance += residuals.T @ residuals / regions.size
    covariance += np.diag(_SHRINKAGE * covariance.diagonal() + 1e-6)
    discriminants = np.linalg.solve(covariance, means.T).T

    def compute_log_likelihood(number: int, box: tuple[slice, ...]) -> np.ndarray:
        discriminant = discriminants[number].astype(np.float32)
        is_near = ndimage.maximum_filter(regions[box] == number, 2 * _WINDOW_CELLS + 1)
        return np.where(is_near, descriptors[box] @ discriminant - discriminant @ means[number] / 2, -np.inf)

    log_evidence = np.full(regions.shape, -np.inf)
    for number, box in boxes:
        log_evidence[box] = np.logaddexp(log_evidence[box], compute_log_likelihood(number, box))
    moved = regions.copy()
    best_posterior = np.zeros(regions.shape)
    for number, box in boxes:
        posterior = np.exp(compute_log_likelihood(number, box) - log_evidence[box])
        posterior = ndimage.gaussian_filter(posterior, _SMOOTHING_CELLS)
        moved[box][posterior > best_posterior[box]] = number
        np.maximum(best_posterior[box], posterior, out=best_posterior[box])
    return moved


def _classify_regions(
    planes: np.ndarray, regions: np.ndarray, classify: SquareClassifier, cell_size: int, min_side: int
) -> np.ndarray:
    """Label each region by the largest square inside it, enlarged to `min_side` pixels if it is smaller."""
    shape = np.array(planes.shape[1:])

    def classify_region(entry: tuple[int, tuple[slice, ...]]) -> int:
        number, box = entry
        depths = _measure_depths(regions[box] == number)
        center = np.add(np.unravel_index(depths.argmax(), depths.shape), [span.start + 0.5 for span in box]) * cell_size
        # The outermost cells may belong to a neighbouring texture, so they are left out.
        side = min(max((2 * depths.max() - 3) * cell_size, min_side), shape.min())
        top, left = np.clip(center - side / 2, 0, shape - side).astype(int)
        return int(classify(crop_planes(planes, top, left, side)).argmax())

    boxes = _list_boxes(regions)
    region_labels = np.zeros(regions.max() + 1, int)
    region_labels[[number for number, _ in boxes]] = parallel_map(classify_region, boxes)
    return region_labels[regions]


def segment_planes(planes: np.ndarray, bank: FilterBank, classify: SquareClassifier, window_size: int) -> np.ndarray:
    """Return the `(H, W)` index of each pixel's label."""
    cell_size = round(window_size / _WINDOW_CELLS)
    labels = _classify_windows(planes, classify, window_size, cell_size)
    descriptors = _describe_cells(planes, bank, cell_size)
    for _ in range(_ROUND_COUNT):
        regions = _find_regions(labels)
        for _ in range(_BOUNDARY_STEP_COUNT):
            regions = _find_regions(_move_boundaries(regions, descriptors))
        labels = _classify_regions(planes, regions, classify, cell_size, window_size // 2)
    rows, columns = (np.arange(length) // cell_size for length in planes.shape[1:])
    return labels.astype(np.min_scalar_type(labels.max()))[np.ix_(rows, columns)]
