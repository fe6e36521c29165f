"""The log-likelihood of 8×8 patches of the BSDS300 test images, in nats per patch."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import striate
from striate.models.pixel_likelihood import compute_log_jacobian

PATCH_SIZE = 8
TRAINING_PATCH_COUNT = 2_000_000
TEST_PATCH_COUNT = 100_000
GAUSSIAN_MIXTURE_PATCH_COUNT = 200_000


def draw_rows(paths: Sequence[Path], n_patches: int, rng: np.random.Generator, mirror: bool = False) -> np.ndarray:
    """Return dequantised patches with their mean and their last pixel removed, in random order."""
    count = n_patches // len(paths)
    parts = []
    for path in paths:
        with Image.open(path) as image:
            windows = sliding_window_view(np.asarray(image.convert("L")), (PATCH_SIZE, PATCH_SIZE))
        patches = windows[rng.integers(windows.shape[0], size=count), rng.integers(windows.shape[1], size=count)]
        if mirror:
            patches[::2] = patches[::2, :, ::-1]
            patches[: count // 2] = patches[: count // 2, ::-1]
        parts.append(patches.reshape(count, -1))
    pixels = rng.permutation(np.concatenate(parts))
    rows = rng.random(pixels.shape, np.float32)
    rows += pixels
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= 256
    return rows[:, :-1]


def build_models() -> dict[str, Any]:
    """Return the models. Their settings were chosen on every fifth training image, with the others for training."""
    return {
        "HSBL mixture, 32 classes": striate.HSBLMixture(32, n_steps=800),
        "HSBL mixture, 8 classes": striate.HSBLMixture(8, batch_size=2500, n_steps=200),
        "HSBL": striate.HSBL(),
        "scale mixture": striate.ScaleMixture(),
        "ICA": striate.ICA(n_steps=300),
        "Gaussian": GaussianMixture(1),
        "scikit-learn's Gaussian mixture, 32 components": GaussianMixture(32, tol=0.02, max_iter=40),
    }


def main(data: Path) -> None:
    rng = np.random.default_rng(0)
    training = draw_rows(sorted((data / "bsds500" / "train").glob("*.jpg")), TRAINING_PATCH_COUNT, rng, mirror=True)
    # The validation images of BSDS500 are the test images of BSDS300.
    test = draw_rows(sorted((data / "bsds500" / "val").glob("*.jpg")), TEST_PATCH_COUNT, rng)
    whitener = striate.Whitener(n_components=training.shape[1], center=False).fit(training)
    training = whitener.transform(training)
    test = whitener.transform(test)
    for name, model in build_models().items():
        start = time.process_time()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Best performing", ConvergenceWarning)
            rows = training[:GAUSSIAN_MIXTURE_PATCH_COUNT] if isinstance(model, GaussianMixture) else training
            model.set_params(random_state=0).fit(rows)
        seconds = time.process_time() - start
        nats = model.score_samples(test).astype(np.float64) + compute_log_jacobian(whitener)
        kind = "at least " if getattr(model, "likelihood_is_bound", False) else ""
        error = nats.std() / np.sqrt(len(nats))
        print(f"{name}: {kind}{nats.mean():.2f} ± {error:.2f} nats, trained in {seconds:.0f} CPU seconds", flush=True)
