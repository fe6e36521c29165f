"""python scripts/ship_pretrained.py IMAGES [NAME ...]: fit the pretrained models and replace the package's files.

The shipped models are fitted to all 62 previews of the Kyoto natural image set, with seed 0.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import striate
from striate.persistence.pretrained import PRETRAINED_PATHS

_BASES_QUANTIZATION_STEP = 2.0**-14


def round_parameters(model: striate.ImageModel) -> None:
    """Zero the low bits of the largest arrays, so that they compress. Their data types do not change."""
    whitener = model.whitener_
    whitener.components_ = whitener.components_.astype(np.float32).astype(whitener.components_.dtype)
    bases = model.estimator_.bases_
    if len(bases) > bases.shape[1]:  # Complete bases must stay orthonormal, for fast inference.
        model.estimator_.bases_ = np.rint(bases / _BASES_QUANTIZATION_STEP) * _BASES_QUANTIZATION_STEP


def save_compressed(model: striate.ImageModel, path: Path) -> None:
    """Write the same arrays as `striate.save`, compressed."""
    with TemporaryDirectory() as directory:
        uncompressed_path = Path(directory) / path.name
        striate.save(model, uncompressed_path)
        with np.load(uncompressed_path) as arrays:
            np.savez_compressed(path, **arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the directory of training images")
    parser.add_argument("names", nargs="*", metavar="NAME", choices=PRETRAINED_PATHS, help="by default, every model")
    arguments = parser.parse_args()
    for name in arguments.names or PRETRAINED_PATHS:
        model = striate.ImageModel.preset(name).fit(arguments.images)
        round_parameters(model)
        path = PRETRAINED_PATHS[name]
        save_compressed(model, path)
        print(f"{path}: {path.stat().st_size / 1e6:.2f} MB", flush=True)
