"""The default denoiser against the `bm3d` package, and the command on a small and a large colour image."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
from skimage.data import coffee

import striate
from benchmarks.common import print_comparison, time_call
from benchmarks.denoising import add_white_noise, denoise_with_bm3d
from benchmarks.fit import time_command


def compare_with_bm3d(noisy: np.ndarray) -> None:
    seconds = time_call(lambda: striate.denoise(noisy, 25))[0]
    note = f"With the noise estimated: {1e3 * time_call(lambda: striate.denoise(noisy))[0]:.0f} ms."
    print_comparison(
        f"{noisy.shape}", seconds, "bm3d", time_call(lambda: denoise_with_bm3d(noisy, 25), 1, warm=False)[0], note
    )


def main(data: Path) -> None:
    rng = np.random.default_rng(0)
    denoise_with_bm3d(rng.random((32, 32)), 25)  # Its first call loads a library.
    for name, index in (("set12", 0), ("bsd68", 0), ("set12", 9), ("cbsd68", 0)):
        compare_with_bm3d(next(islice(add_white_noise(data / name, 25), index, None))[1])
    with tempfile.TemporaryDirectory() as directory:
        for repeats in (1, 10):
            clean = np.tile(coffee(), (repeats, repeats, 1))
            path = Path(directory, f"{0.24 * repeats**2:g}-megapixels.tif")
            tifffile.imwrite(path, np.uint8(np.clip(clean + 20 * rng.standard_normal(clean.shape, "f"), 0, 255)))
            time_command("denoise", path, path.with_suffix(".png"))
