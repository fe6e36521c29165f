"""How well a representation discriminates the regions of one photograph, by linear discriminant analysis (LDA)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from striate._records import Record
from striate._validation import check_count, check_finite, resolve_seed
from striate.evaluation.discriminant import fit_discriminant
from striate.exceptions import InvalidInputError
from striate.images.grey import standardize_image
from striate.runtime.threads import parallel_map

Representation = Callable[[np.ndarray], np.ndarray]


class Region(NamedTuple):
    """A rectangle, in pixels from the top left corner of the image."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Separation(Record):
    """The result of `separate_regions`, for the half of each region that LDA was not fitted on.

    Attributes
    ----------
    image : ndarray
        The standardised photograph.
    regions : tuple of (x, y, width, height)
        The regions.
    labels : ndarray of shape (n_patches,)
        The region of each held-out patch.
    projections : dict of str to ndarray of shape (n_patches, 2)
        For each representation, the held-out patches on the first two discriminant axes.
    accuracy : dict of str to float
        For each representation, the fraction of held-out patches that are classified correctly.

    Examples
    --------
    >>> import striate
    >>> separation = striate.separate_regions(striate.sample_images()[0], {"pixels": lambda patches: patches}, 4, n=40)
    >>> separation.projections["pixels"].shape
    (80, 2)
    """

    image: np.ndarray
    regions: tuple[Region, ...]
    labels: np.ndarray
    projections: dict[str, np.ndarray]
    accuracy: dict[str, float]

    def to_table(self) -> dict[str, np.ndarray]:
        """Return the columns "representation" and "accuracy"."""
        return {"representation": np.array(list(self.accuracy)), "accuracy": np.array(list(self.accuracy.values()))}


def get_quadrants(shape: Sequence[int]) -> tuple[Region, ...]:
    """Return the four quarters of an image of this shape."""
    height, width = shape[0] // 2, shape[1] // 2
    return tuple(Region(x, y, width, height) for y in (0, height) for x in (0, width))


def can_split(region: Region, size: int) -> bool:
    """Return whether both halves of `region`, cut across its longer side, can hold a patch."""
    return min(region.width, region.height, max(region.width, region.height) // 2) >= size


def can_hold_quadrants(image: Any, size: int) -> bool:
    """Return whether `image` is large enough for the default regions."""
    return can_split(get_quadrants(np.shape(image))[0], size)


def check_regions(regions: Sequence[Sequence[int]], shape: Sequence[int], size: int) -> tuple[Region, ...]:
    """Validate that there are at least two regions, each inside an image of `shape` and large enough to split."""
    if len(regions) < 2 or any(len(region) != 4 for region in regions):
        raise InvalidInputError(f"regions must be at least two of (x, y, width, height), got {list(regions)}.")
    checked = tuple(Region(*(check_count("Each entry of regions", value, 0) for value in box)) for box in regions)
    for region in checked:
        if region.x + region.width > shape[1] or region.y + region.height > shape[0] or not can_split(region, size):
            raise InvalidInputError(
                f"{region} must lie inside the {shape[1]}×{shape[0]} image and hold two {size}×{size} patches "
                "side by side; move or enlarge it."
            )
    return checked


def split_region(image: np.ndarray, region: Region) -> list[np.ndarray]:
    """Return the training half and the test half of a region, cut across its longer side."""
    pixels = image[region.y : region.y + region.height, region.x : region.x + region.width]
    return np.array_split(pixels, 2, int(region.width >= region.height))


def _describe_texture(pixels: np.ndarray, size: int) -> np.ndarray:
    """Return the log fraction of the power in each of three frequency bands and four orientations."""
    taper = np.outer(np.hanning(pixels.shape[0] + 2)[1:-1], np.hanning(pixels.shape[1] + 2)[1:-1])
    power = np.abs(np.fft.fft2((pixels - pixels.mean()) * taper)) ** 2
    frequency = np.fft.fftfreq(pixels.shape[1]) + 1j * np.fft.fftfreq(pixels.shape[0])[:, None]
    bands = np.digitize(np.abs(frequency), np.geomspace(min(1 / size, 0.15), 0.5, 4))
    orientations = np.rint(np.angle(frequency) * 4 / np.pi).astype(int) % 4
    band_power = np.bincount((4 * bands + orientations).ravel(), power.ravel(), 20)[4:16]
    return np.log(band_power / (band_power.sum() or 1) + 1e-6)


def find_texture_regions(image: Any, size: int, log: bool = False) -> tuple[Region, ...]:
    """Choose, from a grid of up to 4×4 tiles, the four that differ most in texture and are most uniform.

    Texture is the shape of the power spectrum, whatever the mean and contrast. Only the training half of each tile
    is examined, so the accuracy of `separate_regions` on the other half is still a held-out result.
    """
    standardized = standardize_image(image, log=log)
    check_regions(get_quadrants(standardized.shape), standardized.shape, size)
    n_rows, n_columns = (int(np.clip(side // (3 * size), 2, 4)) for side in standardized.shape)
    height, width = standardized.shape[0] // n_rows, standardized.shape[1] // n_columns
    tiles = [Region(i * width, j * height, width, height) for j in range(n_rows) for i in range(n_columns)]
    # Two parts of each training half show how much its texture varies.
    parts = [np.array_split(split_region(standardized, tile)[0], 2, int(width < height)) for tile in tiles]
    descriptors = np.array([[_describe_texture(part, size) for part in pair] for pair in parts])
    variation = np.linalg.norm(descriptors[:, 0] - descriptors[:, 1], axis=1)
    means = descriptors.mean(axis=1)
    contrast = np.linalg.norm(means[:, None] - means, axis=2) / (variation[:, None] + variation + 1e-9)
    chosen = max(
        combinations(range(len(tiles)), 4), key=lambda indices: min(contrast[pair] for pair in combinations(indices, 2))
    )
    return tuple(tiles[index] for index in chosen)


def separate_regions(
    image: Any,
    representations: Mapping[str, Representation],
    size: int,
    regions: Sequence[Sequence[int]] | None = None,
    n: int = 1000,
    random_state: Any = 0,
    log: bool = False,
    *,
    equalize: bool = False,
) -> Separation:
    """Fit LDA to patches from one half of each region of an image, and test it on the other half.

    No pixel belongs to both halves, because overlapping patches would leak between training and test.

    Parameters
    ----------
    image : array-like of shape (height, width)
        The photograph.
    representations : mapping of str to callable
        Named functions from patches of shape (n, size, size) to features with one row for each patch.
    size : int
        Side of a patch, in pixels.
    regions : sequence of (x, y, width, height), optional
        At least two regions. The default is the image's four quarters.
    n : int, default=1000
        Patches from each region, half of them for training.
    random_state : int, Generator or None, default=0
        Seed of the patch positions.
    log : bool, default=False
        Whether to take the logarithm of the image first.
    equalize : bool, default=False
        Whether to give each half of each region zero mean and unit variance, so that only texture separates them.

    Returns
    -------
    Separation
        The projections of the held-out patches, and the accuracy on them.

    References
    ----------
    Qi & Hu (2014). Learning nonlinear statistical regularities in natural images by modeling the outer product of
    image intensities. Neural Computation 26, figure 5.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> image = np.random.default_rng(0).standard_normal((40, 80)) * np.repeat([1, 5], 40)
    >>> halves = [(0, 0, 40, 40), (40, 0, 40, 40)]
    >>> striate.separate_regions(image, {"magnitude": np.abs}, 8, halves).accuracy
    {'magnitude': 1.0}
    """
    standardized = standardize_image(image, log=log)
    size = check_count("size", size)
    boxes = check_regions(get_quadrants(standardized.shape) if regions is None else regions, standardized.shape, size)
    rng = np.random.default_rng(resolve_seed(random_state))
    n_per_half = check_count("n", n, 8) // 2

    def draw_patches(pixels: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(standardize_image(pixels) if equalize else pixels, (size, size))
        return windows[rng.integers(len(windows), size=n_per_half), rng.integers(windows.shape[1], size=n_per_half)]

    patches = np.concatenate([draw_patches(split_region(standardized, box)[half]) for half in (0, 1) for box in boxes])
    labels = np.repeat(np.arange(len(boxes)), n_per_half)

    def classify(features: np.ndarray) -> tuple[np.ndarray, float]:
        features = features.reshape(len(patches), -1).astype(float)
        # Flat regions give constant features, whose scatter matrix LDA cannot factor.
        features += 1e-6 * (features.std() or 1) * np.random.default_rng(0).standard_normal(features.shape)
        training, held_out = np.split(features, 2)
        discriminant = fit_discriminant(training, labels)
        return discriminant.project(held_out), float(np.mean(discriminant.predict(held_out) == labels))

    # A user's function need not be thread-safe, so only the classifiers run in parallel.
    features = [check_finite(name, represent(patches)) for name, represent in representations.items()]
    results = dict(zip(representations, parallel_map(classify, features), strict=True))
    return Separation(
        image=standardized,
        regions=boxes,
        labels=labels,
        projections={name: projection for name, (projection, _) in results.items()},
        accuracy={name: accuracy for name, (_, accuracy) in results.items()},
    )
