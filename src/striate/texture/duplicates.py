"""Groups of images that show the same pixels, and so must not be split between training and validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from striate.images.datasets import ImageSet, get_image_name
from striate.images.grey import standardize_image
from striate.runtime.threads import parallel_map, split_range

_THUMBNAIL_SIDE = 63  # Odd, so that flipping the thumbnail flips its centred spectrum exactly.
_WINDOW = np.outer(*[np.hanning(_THUMBNAIL_SIDE + 2)[1:-1]] * 2).astype(np.float32)
_ENVELOPE_FLOOR = 0.03  # Relative to the mean amplitude. A larger one would match all samples of a periodic texture.
_LOW_BAND = slice(_THUMBNAIL_SIDE // 2 - 10, _THUMBNAIL_SIDE // 2 + 11)  # Up to 10 cycles per image.
_MIN_SPECTRUM_CORRELATION = 0.6
_MIN_PATTERN_CORRELATION = 0.7
_BLOCK_ROWS = 256


def _normalize_signature(signature: np.ndarray) -> np.ndarray:
    centered = signature - signature.mean()
    return centered / (np.linalg.norm(centered) or 1)


def compute_signatures(luminance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two square arrays of unit norm that identify one sample of a texture.

    Both come from a thumbnail's spectrum divided by its smooth envelope, which all samples of the texture share.
    The first is the amplitude, which tolerates a small shift. The second is the pattern that the low frequencies
    form in space, which tolerates strong compression.
    """
    thumbnail = np.asarray(Image.fromarray(luminance).resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR))
    spectrum = fft.fftshift(fft.fft2(fft.ifftshift(thumbnail * _WINDOW)))
    amplitudes = np.abs(spectrum)
    envelope = ndimage.uniform_filter(amplitudes, 5)
    gains = 1 / (envelope + _ENVELOPE_FLOOR * envelope.mean() + 1e-20)
    pattern = fft.fftshift(fft.ifft2(fft.ifftshift((spectrum * gains)[_LOW_BAND, _LOW_BAND]))).real
    return _normalize_signature((amplitudes - envelope) * gains), _normalize_signature(pattern)


def _match_signatures(signatures: np.ndarray, min_correlation: float, turn_count: int) -> np.ndarray:
    """Return the index pairs that correlate under some flip and one of the first `turn_count` quarter turns."""
    references = signatures.reshape(len(signatures), -1)

    def compare_block(rows: slice) -> np.ndarray:
        turned = np.array([np.rot90(signatures[rows], turns, axes=(1, 2)) for turns in range(turn_count)])
        variants = np.concatenate([turned, turned.mT]).reshape(-1, references.shape[1])
        correlations = (variants @ references[: rows.stop].T).reshape(2 * turn_count, -1, rows.stop).max(axis=0)
        return np.argwhere(correlations > min_correlation) + np.array([rows.start, 0])

    return np.concatenate(parallel_map(compare_block, split_range(len(signatures), _BLOCK_ROWS)))


def find_duplicate_pairs(images: Sequence[Any]) -> np.ndarray:
    """Return the `(n_pairs, 2)` indices that link each image to its near-duplicates, flipped or turned by 90°."""
    signatures = parallel_map(
        lambda index: compute_signatures(standardize_image(images[index], get_image_name(images, index))),
        range(len(images)),
    )
    spectra, patterns = map(np.array, zip(*signatures, strict=True))
    return np.concatenate(
        [
            _match_signatures(spectra, _MIN_SPECTRUM_CORRELATION, 2),  # A half turn leaves an amplitude unchanged.
            _match_signatures(patterns, _MIN_PATTERN_CORRELATION, 4),
        ]
    )


def _link_equal_keys(keys: Sequence[Any]) -> np.ndarray:
    """Return pairs that link each index to the first index with the same key."""
    first_indices: dict[Any, int] = {}
    return np.array([(index, first_indices.setdefault(key, index)) for index, key in enumerate(keys)])


def find_groups(images: Sequence[Any], targets: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the groups formed by near-duplicates, by the frames of one file, and by equal entries of `groups`.

    A file whose frames belong to several classes is a data set rather than one recording, and forms no group.
    """
    pairs = [find_duplicate_pairs(images)]
    if groups is not None:
        pairs.append(_link_equal_keys(groups.tolist()))
    if isinstance(images, ImageSet):
        links = _link_equal_keys([frame.path.resolve() for frame in images.frames])
        mixed_files = links[targets != targets[links[:, 1]], 1]
        pairs.append(links[~np.isin(links[:, 1], mixed_files)])
    edges = np.concatenate(pairs)
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(images),) * 2)
    return connected_components(graph, directed=False)[1]
