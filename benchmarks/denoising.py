"""The accuracy of the default denoiser on real noise, simulated noise and clean images."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import striate
from benchmarks.common import THREAD_COUNT

SIGMAS = (15, 25, 50)
Method = Callable[[np.ndarray, float], np.ndarray]


def read_pixels(path: Path) -> np.ndarray:
    """Return an 8-bit file as grey or RGB."""
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB" if image.mode.startswith("RGB") else "L"))


def compute_psnr(image: np.ndarray, clean: np.ndarray) -> float:
    """Return the PSNR in dB on the 8-bit scale, after clipping to it; 100 for equal images."""
    return float(10 * np.log10(255**2 / max(np.mean((np.clip(np.float64(image), 0, 255) - clean) ** 2), 255**2 / 1e10)))


def denoise_with_bm3d(noisy: np.ndarray, sigma: float) -> np.ndarray:
    import bm3d

    profile = bm3d.BM3DProfile()
    profile.num_threads = THREAD_COUNT
    return 255 * (bm3d.bm3d if noisy.ndim == 2 else bm3d.bm3d_rgb)(noisy / 255, sigma / 255, profile)


def add_white_noise(directory: Path, sigma: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each clean image and a noisy copy. The noise is not clipped, as in published tables."""
    for index, path in enumerate(sorted(directory.glob("*.png"))):
        clean = np.float64(read_pixels(path))
        yield clean, clean + sigma * np.random.default_rng([sigma, index]).standard_normal(clean.shape)


def score_method(method: Method, directory: Path, sigma: int) -> float:
    return float(
        np.mean([compute_psnr(method(noisy, sigma), clean) for clean, noisy in add_white_noise(directory, sigma)])
    )


def measure_real_noise(data: Path) -> None:
    for name in ("cc15", "polyu_validation", "fmd"):
        rows = []
        for path in sorted((data / "real_noise" / name).glob("*_real.png")):
            noisy = read_pixels(path)
            clean = read_pixels(path.with_name(path.name.replace("_real.png", "_mean.png")))
            denoised = striate.denoise(noisy)
            rows.append([compute_psnr(noisy, clean), compute_psnr(denoised, clean), denoised.mean() / noisy.mean() - 1])
        before, after, shift = np.transpose(rows)
        print(
            f"{name}: {before.mean():.2f} to {after.mean():.2f} dB; least gain {np.min(after - before):.2f} dB; "
            f"largest change of a mean {np.abs(shift).max():.2%}",
            flush=True,
        )


def measure_white_noise(data: Path) -> None:
    for name in ("bsd68", "cbsd68", "set12"):
        scores = [f"σ={sigma} {score_method(striate.denoise, data / name, sigma):.3f}" for sigma in SIGMAS]
        blind = score_method(lambda noisy, _: striate.denoise(noisy), data / name, 25)
        print(f"{name}: {'; '.join(scores)}; σ=25 estimated {blind:.3f}", flush=True)


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    buffer = io.BytesIO()
    Image.fromarray(np.uint8(np.clip(np.rint(image), 0, 255))).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def measure_other_inputs(data: Path) -> None:
    """Poisson noise, compressed noise and static stacks on Set12, and clean images."""
    rng = np.random.default_rng(0)
    images = [np.float64(read_pixels(path)) for path in sorted((data / "set12").glob("*.png"))]
    degradations = {
        "Poisson, peak 200": lambda clean: rng.poisson(clean * 200 / 255) * 255 / 200,
        "σ=15, then JPEG at quality 75": lambda clean: compress_jpeg(clean + rng.normal(0, 15, clean.shape), 75),
    }
    for name, degrade in degradations.items():
        pairs = [(degrade(clean), clean) for clean in images]
        before = np.mean([compute_psnr(noisy, clean) for noisy, clean in pairs])
        after = np.mean([compute_psnr(striate.denoise(noisy), clean) for noisy, clean in pairs])
        print(f"set12, {name}: {before:.2f} to {after:.2f} dB", flush=True)
    rows = []
    for clean in images[:7]:
        frames = clean + rng.normal(0, 25, (8, *clean.shape))
        results = (
            striate.denoise(frames, axes="TYX"),
            striate.denoise(frames.mean(axis=0)),
            striate.denoise(frames[0]),
        )
        rows.append([compute_psnr(result, clean) for result in results])
    print("8 static frames, σ=25: the stack {:.2f}; their mean {:.2f}; one frame {:.2f}".format(*np.mean(rows, axis=0)))
    for name, step in (("bsd68", 1), ("cbsd68", 1), ("set12", 1), ("kth_tips_grey", 8)):
        clean_images = map(read_pixels, sorted((data / name).rglob("*.png"))[::step])
        scores = np.array([compute_psnr(striate.denoise(clean), clean) for clean in clean_images])
        print(
            f"{name}, clean: median {np.median(scores):.1f} dB; least {scores.min():.1f}; "
            f"{np.sum(scores > 42)} of {len(scores)} over 42",
            flush=True,
        )


def main(data: Path) -> None:
    measure_real_noise(data)
    measure_white_noise(data)
    measure_other_inputs(data)
