"""The two-dimensional discrete cosine basis. Importing SciPy's would double `striate denoise`'s start-up."""

import numpy as np


def create_cosine_patches(size: int) -> np.ndarray:
    """Return orthonormal rows of size² pixels. Row `i * size + j` has i half-cycles vertically and j horizontally."""
    waves = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves)
