"""Gratings, the default grid of the grating protocol, and reference Gabor filters."""

from typing import Any

import numpy as np

from striate._validation import check_count, resolve_seed

ORIENTATIONS = np.arange(32) * np.pi / 32
FREQUENCIES = np.geomspace(0.06, 0.42, 20)
PHASES = np.arange(16) * 2 * np.pi / 16
OFFSETS = np.arange(-16, 16) * np.pi / 32
"""Orientations relative to a unit's preferred one, which is the middle entry."""
CONTRASTS = np.geomspace(1 / 32, 1, 11)
"""Amplitudes as fractions of the probe's amplitude."""
_REFERENCE_SIZE = 20


def get_default_frequencies(size: int) -> np.ndarray:
    """Return `FREQUENCIES`, continued downward at the same ratio to 1.2 cycles per patch if `size` exceeds 20."""
    ratio = FREQUENCIES[1] / FREQUENCIES[0]
    n_extra = max(0, int(np.ceil(np.log(size / _REFERENCE_SIZE) / np.log(ratio))))
    return np.append(FREQUENCIES[0] * ratio ** np.arange(-n_extra, 0), FREQUENCIES)


def get_coarse_frequencies(size: int) -> np.ndarray:
    """Return 12 frequencies up to 0.48 cycles per pixel, for protocols that also search colours or speeds."""
    return np.geomspace(get_default_frequencies(size)[0] / 1.2, 0.48, 12)


def create_gratings(size: int, orientation: Any, frequency: Any, phase: Any) -> np.ndarray:
    """Return cos(2πfu + phase), with u measured from the patch centre. Arguments broadcast to (..., size, size)."""
    orientation, frequency, phase = (np.asarray(value)[..., None] for value in (orientation, frequency, phase))
    angles = 2 * np.pi * frequency * (np.arange(size) - (size - 1) / 2)
    vertical, horizontal = np.broadcast_arrays(angles * np.sin(orientation) + phase, angles * np.cos(orientation))
    # cos(a + b) has rank two, so a matrix product replaces a cosine for each pixel.
    left = np.stack([np.cos(vertical), -np.sin(vertical)], axis=-1)
    return left @ np.stack([np.cos(horizontal), np.sin(horizontal)], axis=-2)


def compute_distances(size: int, x: Any, y: Any) -> np.ndarray:
    """Return each pixel's distance from column `x` and row `y`, shape (..., size, size)."""
    rows, columns = np.indices((size, size))
    return np.hypot(columns - np.asarray(x)[..., None, None], rows - np.asarray(y)[..., None, None])


def get_window_radii(size: int) -> np.ndarray:
    """Return increasing window radii, in pixels. The last covers the whole patch from any centre."""
    return np.geomspace(1, size * np.sqrt(2), 16)


def compute_energy_responses(patches: np.ndarray) -> np.ndarray:
    """Return the summed squares of a quadrature pair of central Gabors at four orientations, shape (n, 4).

    These units have no suppression of their own, so they show how much a preprocessing step adds.
    """
    size = patches.shape[-1]
    middle = (size - 1) / 2
    # The envelope's sigma is 0.6 cycles at every size, so that the orientation tuning is the same.
    frequency = min(0.2 * _REFERENCE_SIZE / size, 0.3)
    envelope = np.exp(-0.5 * (compute_distances(size, middle, middle) * frequency / 0.6) ** 2)
    pairs = envelope * create_gratings(size, np.arange(4)[:, None] * np.pi / 4, frequency, [0, np.pi / 2])
    return np.square(patches.reshape(len(patches), -1) @ pairs.reshape(8, -1).T).reshape(-1, 4, 2).sum(axis=2)


def sample_gabors(n: int, size: int, random_state: Any = 0) -> np.ndarray:
    """Draw Gabor filters of random position, orientation, frequency and phase, for examples and tests.

    Parameters
    ----------
    n : int
        Number of filters.
    size : int
        Side of a filter, in pixels.
    random_state : int, Generator or None, default=0
        Seed of the parameters.

    Returns
    -------
    ndarray of shape (n, size, size)
        Filters with frequencies from 0.12 to 0.3 cycles per pixel and a bandwidth of about 1.4 octaves.

    Examples
    --------
    >>> from striate.physiology.stimuli import sample_gabors
    >>> sample_gabors(3, 16).shape
    (3, 16, 16)
    """
    size = check_count("size", size, 3)
    rng = np.random.default_rng(resolve_seed(random_state))
    x, y = rng.uniform(0.3, 0.7, (2, check_count("n", n))) * (size - 1)
    frequency = np.exp(rng.uniform(np.log(0.12), np.log(0.3), n))
    envelope = np.exp(-0.5 * (compute_distances(size, x, y) * frequency[:, None, None] / 0.42) ** 2)
    return envelope * create_gratings(size, rng.uniform(0, np.pi, n), frequency, rng.uniform(0, 2 * np.pi, n))
