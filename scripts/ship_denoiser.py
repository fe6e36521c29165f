"""python scripts/ship_denoiser.py MODEL: make a trained denoiser the package's default.

The weights are stored in half precision. Those of the convolutions over causes, which train in bfloat16, are also
rounded to a grid of 1/64 of their deviation or finer, so that the file compresses to under 8 MB.
"""

import sys
from pathlib import Path

import numpy as np

import striate

DEFAULT_PATH = Path(__file__).parents[1] / "src/striate/denoising/default.npz"


def round_weights(name: str, array: np.ndarray) -> np.ndarray:
    if ("lateral" in name or "carry" in name) and not name.startswith("white/"):
        step = 2 ** np.floor(np.log2(array.std() / 64))
        array = np.rint(array / step) * step + 0.0
    return array.astype(np.float16)


if __name__ == "__main__":
    weights = striate.load(sys.argv[1]).weights_
    np.savez_compressed(DEFAULT_PATH, **{name: round_weights(name, array) for name, array in weights.items()})
    print(f"{DEFAULT_PATH}: {DEFAULT_PATH.stat().st_size / 1e6:.2f} MB")
