"""Noise as a detector records it: photon counts, gain fluctuations, read noise and clipping."""

import math

import torch
from torch import Tensor

from striate.denoising.simulation.jpeg import compress_jpeg
from striate.denoising.simulation.primitives import RandomSource, blur_images, normalize_rms, quantize_images


def _compute_clipping_bias(distance: Tensor, deviation: Tensor) -> Tensor:
    """Return how far clipping moves the mean of Gaussian noise whose centre is `distance` from the limit."""
    t = distance / deviation
    return deviation * (torch.exp(-0.5 * t * t) / math.sqrt(2 * math.pi) - 0.5 * t * torch.erfc(t / math.sqrt(2)))


def add_sensor_noise(random: RandomSource, clean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return noisy images, their expected values, and which are stored in 8 bits.

    The expected value includes the bias of clipping, so the networks never learn to move a mean.
    """
    rms = (
        random.choose_images(0.8, random.draw_log_uniform(clean, 3, 60), random.draw_log_uniform(clean, 0.5, 150)) / 255
    )
    poisson_share = random.choose_images(0.65, random.draw_uniform(clean, 0.3, 1.5).clamp_max(0.999), 1e-3)
    peak = ((clean.clamp_max(1).mean((1, 2, 3), keepdim=True) + 1e-3) / (poisson_share * rms**2)).clamp_max(1e6)
    counts = torch.poisson(clean * peak, generator=random.generator)
    gain_deviation = random.choose_images(0.4, random.draw_uniform(clean, 0, 0.5), 0.0)
    counts = (counts + gain_deviation * counts.sqrt() * random.draw_normal(clean)).clamp_min(0)
    read_deviation = (1 - poisson_share).sqrt() * rms
    noise = counts / peak - clean + read_deviation * random.draw_normal(clean)

    width = random.draw_uniform(clean, 0.2, 1.2)
    blurred = blur_images(
        noise, *(random.choose_images(0.7, width, random.draw_uniform(clean, 0, 1.0)) for _ in range(2))
    )
    correlated = normalize_rms(blurred + 0.5 * random.draw_uniform(clean) ** 3 * noise) * rms.clamp_max(18 / 255)
    if clean.shape[1] == 3:
        shared = noise.mean(1, keepdim=True)
        recoloured = torch.lerp(shared, noise, random.draw_uniform(clean, 0, 1.2))
        correlated = random.choose_images(0.4, recoloured * random.draw_uniform(clean, 0.6, 1.5, 3), correlated)
    is_correlated = random.draw_uniform(clean) < 0.25
    noisy = clean + torch.where(is_correlated, correlated, noise)

    bias = _compute_clipping_bias(clean, read_deviation)
    bias = bias - _compute_clipping_bias(1 - clean, (read_deviation**2 + clean / peak).sqrt())
    bias = bias * ~is_correlated
    stored = quantize_images(random.choose_images(0.35, compress_jpeg(random, noisy.clamp(0, 1)), noisy))
    is_stored = (random.draw_uniform(clean) < 0.7) & (rms < 60 / 255)
    is_stored = is_stored & (clean.amax((1, 2, 3), keepdim=True) <= 1)
    return torch.where(is_stored, stored, noisy), clean + is_stored * bias, is_stored
