"""Inpainting of Set12 with half of the pixels missing at random, against biharmonic interpolation."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from skimage.restoration import inpaint_biharmonic

import striate
from benchmarks.denoising import compute_psnr, read_pixels

MODEL_NAMES = ("hsbl", "outer-product", "sparse-coding")
Method = Callable[[np.ndarray, np.ndarray], np.ndarray]


def score_method(label: str, method: Method, images: list[np.ndarray]) -> np.ndarray:
    """Print the mean PSNR and the CPU time of `method(damaged, mask)`, and return each image's PSNR."""
    masks = [np.random.default_rng(index).random(image.shape) < 0.5 for index, image in enumerate(images)]
    method(images[0][:32, :32], masks[0][:32, :32])  # Compiles the kernels.
    start = time.process_time()
    results = [method(image * mask, mask) for image, mask in zip(images, masks, strict=True)]
    seconds_per_megapixel = 1e6 * (time.process_time() - start) / sum(image.size for image in images)
    scores = np.array([compute_psnr(*pair) for pair in zip(results, images, strict=True)])
    print(f"{label}: {scores.mean():.2f} dB, {seconds_per_megapixel:.1f} CPU seconds per megapixel", flush=True)
    return scores


def main(data: Path) -> None:
    images = [np.float64(read_pixels(path)) for path in sorted((data / "set12").glob("*.png"))]
    baseline = score_method("inpaint_biharmonic", lambda image, mask: inpaint_biharmonic(image, ~mask), images)
    for name in MODEL_NAMES:
        model = striate.load_pretrained(name)
        gains = score_method(f"{name}, inpainted", model.reconstruct, images) - baseline
        print(f"  gain {gains.mean():.2f} dB; by image, {gains.min():.2f} to {gains.max():.2f} dB")
        start = time.process_time()
        psnr = np.mean([compute_psnr(model.reconstruct(image), image) for image in images])
        seconds_per_megapixel = 1e6 * (time.process_time() - start) / sum(image.size for image in images)
        print(f"{name}, rebuilt from codes: {psnr:.2f} dB, {seconds_per_megapixel:.1f} CPU seconds per megapixel")
