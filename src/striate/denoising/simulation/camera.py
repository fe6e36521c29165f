"""Noise as a camera develops it: demosaicking, a tone curve, noise reduction, sharpening and compression."""

import torch
from torch import Tensor
from torch.nn import functional

from striate.denoising.simulation.jpeg import compress_jpeg
from striate.denoising.simulation.primitives import (
    RandomSource,
    blur_images,
    compute_luma,
    normalize_rms,
    quantize_images,
)


def _demosaic_noise(random: RandomSource, noise: Tensor) -> Tensor:
    """Sample RGB noise on a Bayer mosaic, and interpolate its differences from a luminance guide."""
    phase = torch.arange(noise.shape[3], device=noise.device) + random.draw_indices(2, 2, noise.device)[:, None]
    channels = torch.arange(3, device=noise.device)[:, None, None]
    mask = (phase[0, :, None] % 2 + phase[1] % 2 == channels).float()[None]
    mosaic = (mask * noise).sum(1, keepdim=True)

    def smooth_planes(planes: Tensor) -> Tensor:
        return functional.avg_pool2d(functional.avg_pool2d(planes, 2, 1, 1), 2, 1)

    def interpolate_mosaic(samples: Tensor) -> Tensor:
        return torch.lerp(smooth_planes(mask * samples) / smooth_planes(mask), samples, mask)

    guide = torch.lerp(interpolate_mosaic(mosaic)[:, 1:2], mosaic, random.draw_uniform(noise, 0, 0.8))
    guide = guide * random.draw_uniform(noise, 0.3, 1)
    return interpolate_mosaic(mosaic - guide) + guide


def _draw_developed_noise(random: RandomSource, clean: Tensor) -> Tensor:
    """Return shot and read noise after white balance, demosaicking, the colour matrix and the tone curve."""
    linear = clean.expand(-1, 3, -1, -1) ** 2.2
    saturation = random.draw_uniform(clean, 0.1, 1.0)
    sensor = (linear + saturation * compute_luma(linear)) / (1 + saturation)
    red_gain, blue_gain = random.draw_uniform(clean, 1.1, 2.6, 2).chunk(2, 1)
    gain = torch.cat([red_gain, torch.ones_like(red_gain), blue_gain], 1)
    variance = gain * (sensor + gain * random.draw_log_uniform(clean, 5e-4, 5e-2))
    noise = _demosaic_noise(random, variance.sqrt() * random.draw_normal(variance))
    noise = (1 + saturation) * noise - saturation * compute_luma(noise)
    slope = (linear + random.draw_log_uniform(clean, 3e-3, 0.1)) ** -random.draw_uniform(clean, 0.35, 0.75)
    return noise * slope * (1 - random.draw_uniform(clean, 0, 0.9) * linear)


def _reduce_noise(noise: Tensor, slope: Tensor, cutoff: Tensor, protection: Tensor) -> Tensor:
    """Attenuate each octave finer than `cutoff` by `slope` nepers more than the next, less so under `protection`."""
    result = torch.zeros_like(noise)
    finer = noise
    for octave in range(5):
        coarser = blur_images(noise, 0.7 * 2**octave)
        result = result + (finer - coarser) * torch.exp(-slope * (cutoff - octave).relu() * (1 - protection))
        finer = coarser
    return result + finer


def add_camera_noise(random: RandomSource, clean: Tensor) -> Tensor:
    """Return 8-bit grey or RGB images with the noise of a camera's own development."""
    noise = _draw_developed_noise(random, clean)
    luma = compute_luma(noise)
    chroma = noise - luma
    # Noise reduction spares edges, and the outliers of the noise that resemble them.
    edge_energy = blur_images(compute_luma(clean - blur_images(clean, 1.5)).square(), 1.5)
    edges = edge_energy / (edge_energy + (random.draw_log_uniform(clean, 1.5, 15) / 255) ** 2)
    outliers = blur_images(normalize_rms(luma).square(), 0.8)
    protection = random.draw_uniform(clean, 0, 0.6) * edges
    speckle = random.draw_uniform(clean) ** 2 * outliers / (outliers + 3)
    strength = random.choose_images(0.85, random.draw_uniform(clean, 0.3, 1.0), 0.0)
    slope = strength * random.draw_uniform(clean, 0.1, 0.9)
    luma = _reduce_noise(luma, slope, random.draw_uniform(clean, 1, 5), (protection + speckle).clamp_max(1))
    luma = torch.lerp(
        luma, blur_images(luma, random.draw_uniform(clean, 0.5, 1.0)), random.draw_uniform(clean, -0.7, 1)
    )
    noise = luma
    if clean.shape[1] == 3:
        slope = strength * random.draw_uniform(clean, 0.3, 1.6)
        chroma = _reduce_noise(chroma, slope, random.draw_uniform(clean, 1, 5), 0.5 * protection)
        noise = luma + random.draw_log_uniform(clean, 0.25, 1.2) * chroma
    unevenness = random.draw_uniform(clean, 0, 0.2) * normalize_rms(blur_images(random.draw_normal(luma), 12.0))
    rms = random.choose_images(0.8, random.draw_log_uniform(clean, 2, 10), random.draw_log_uniform(clean, 1, 18))
    noisy = (clean + normalize_rms(noise * unevenness.exp()) * rms / 255).clamp(0, 1)
    return quantize_images(random.choose_images(0.8, compress_jpeg(random, noisy), noisy))
