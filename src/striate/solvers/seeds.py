"""Random seeds that depend on a row's content, not on its index in a batch."""

import zlib

import numpy as np


def compute_row_seeds(X: np.ndarray, seed: int) -> np.ndarray:
    """Return one seed per row, hashed from its signs and its quantized norm so that rounding rarely changes it."""
    log_norms = np.rint(64 * np.log2(np.linalg.norm(X.astype(np.float64), axis=1) + 1e-300)).astype("<i8")
    keys = zip(np.packbits(X > 0, axis=1), log_norms, strict=True)
    return np.array(
        [zlib.crc32(signs.tobytes() + log_norm.tobytes(), seed % 2**32) for signs, log_norm in keys], np.uint64
    )
