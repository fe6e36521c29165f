"""The distortion of baseline JPEG compression."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from striate.denoising.simulation.primitives import RandomSource, compute_luma


def _quantize_blocks(planes: Tensor, steps: Tensor) -> Tensor:
    """Round the cosine coefficients of each 8×8 block to multiples of `steps`, `(n, 1, 8, 8)`, in 8-bit levels."""
    index = torch.arange(8, device=planes.device)
    cosines = torch.cos(math.pi / 8 * index[:, None] * (index + 0.5))
    cosines = cosines / cosines.norm(dim=1, keepdim=True)
    vertical, horizontal = (
        torch.kron(torch.eye(side // 8, device=planes.device), cosines) for side in planes.shape[2:]
    )
    steps = steps.round().clamp_min(1).repeat(1, 1, planes.shape[2] // 8, planes.shape[3] // 8) / 255
    return vertical.T @ ((vertical @ planes @ horizontal.T / steps).round() * steps) @ horizontal


def compress_jpeg(random: RandomSource, images: Tensor) -> Tensor:
    """Compress at a quality from about 55 to 99, with a random block offset and chroma subsampling.

    The side of the images must be a multiple of 16.
    """
    size = images.shape[3]
    rows, columns = (
        torch.arange(size, device=images.device) + random.draw_indices(16, 2, images.device)[:, None]
    ) % size
    shifted = images.index_select(2, rows).index_select(3, columns)
    index = torch.arange(8, device=images.device)
    frequency = (index[:, None] ** 2 + index**2).sqrt()
    scale = random.choose_images(0.4, random.draw_uniform(images, 0.3, 0.9), random.draw_log_uniform(images, 0.02, 0.3))
    luma = compute_luma(shifted)
    result = _quantize_blocks(luma, scale * (11 + 1.5 * frequency**2).clamp_max(110))
    if images.shape[1] == 3:
        steps = scale * (16 + 4 * frequency**2).clamp_max(99)
        chroma = torch.cat([0.564 * (shifted[:, 2:] - luma), 0.713 * (shifted[:, :1] - luma)], 1)
        compressed = _quantize_blocks(chroma, steps)
        for probability, factors in ((0.6, (1, 2)), (0.5, (2, 2))):
            subsampled = _quantize_blocks(functional.avg_pool2d(chroma, factors), steps)
            restored = functional.interpolate(subsampled, (size, size), mode="bilinear")
            compressed = random.choose_images(probability, restored, compressed)
        blue, red = compressed.chunk(2, 1)
        result = result + torch.cat([1.402 * red, -0.344 * blue - 0.714 * red, 1.772 * blue], 1)
    return result.index_select(2, rows.argsort()).index_select(3, columns.argsort())
