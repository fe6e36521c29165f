"""Clean crops, and the transformations that make downscaled photographs resemble other kinds of image."""

import torch
from torch import Tensor
from torch.nn import functional

from striate.denoising.simulation.primitives import RandomSource, blur_images, compute_luma, normalize_rms


def sample_crops(random: RandomSource, tiles: Tensor, count: int, size: int, zoom: tuple[float, float]) -> Tensor:
    """Return flipped and transposed crops of `tiles`. `zoom` is the share that is resampled, and the largest factor."""
    batch = tiles[random.draw_indices(len(tiles), count, tiles.device)].float()
    last = tiles.shape[3] - 1
    factor = random.choose_images(zoom[0], random.draw_log_uniform(batch, 0.65, zoom[1]), 1.0)
    offsets = torch.arange(size, device=tiles.device) / factor
    starts = (random.draw_uniform(batch, channel_count=2) * (last - offsets[..., -1:]).clamp_min(0)).floor()
    x, y = (
        2 * (start + random.choose_images(0.5, offsets, offsets.flip(3))) / last - 1 for start in starts.split(1, 1)
    )
    grid = torch.stack(torch.broadcast_tensors(x[:, 0], y[:, 0].mT), 3)
    grid = random.choose_images(0.5, grid, grid.flip(3))
    return functional.grid_sample(batch, grid, "bicubic", "reflection", align_corners=True).clamp(0, 1)


def vary_tone(random: RandomSource, images: Tensor) -> Tensor:
    """Change the gamma, the exposure and, in colour, the saturation, the white balance and the order of channels."""
    if images.shape[1] == 3:
        luma = compute_luma(images)
        images = (luma + random.draw_log_uniform(images, 0.6, 2.0) * (images - luma)).clamp(0, 1)
        images = random.choose_images(0.3, images.roll(1, 1), images) * random.draw_uniform(images, 0.8, 1.15, 3)
    return (images ** random.draw_log_uniform(images, 0.6, 2.0) * random.draw_uniform(images, 0.6, 1.15)).clamp(0, 1)


def remove_faint_detail(random: RandomSource, images: Tensor) -> Tensor:
    """Suppress weak detail at three scales and steepen edges.

    A photograph's own grain and compression artefacts would otherwise teach the networks that such noise is signal.
    """
    threshold = random.draw_log_uniform(images, 0.7, 6.0) / 255
    result = torch.zeros_like(images)
    finer = images
    for width in (1.2, 3.0, 7.0):
        coarser = blur_images(images, width)
        detail = finer - coarser
        energy = blur_images(detail.square().mean(1, keepdim=True), 1.5 * width).square()
        result = result + detail * energy / (energy + threshold**4)
        finer = coarser
    result = result + finer
    high = blur_images(functional.max_pool2d(result, 5, 1, 2), 0.8)
    low = -blur_images(functional.max_pool2d(-result, 5, 1, 2), 0.8)
    share = ((result - low).abs().sum(1, keepdim=True) / ((high - low).sum(1, keepdim=True) + 1e-3)).clamp(0, 1)
    steepened = result + (high - low) * (share * share * (3 - 2 * share) - share) * random.draw_uniform(images, 0, 1.5)
    return random.choose_images(0.4, steepened, result).clamp(0, 1)


def convert_to_drawing(random: RandomSource, images: Tensor) -> Tensor:
    """Threshold a photograph's detail into strokes of one colour on a background of another, as in text."""
    luma = compute_luma(images)
    width = random.draw_log_uniform(images, 0.4, 2.5)
    detail = normalize_rms(blur_images(luma, width) - blur_images(luma, 2 * width))
    coverage = (detail - random.draw_uniform(images, 0.1, 1.2)) * random.draw_log_uniform(images, 1, 30)
    ink, paper = (random.draw_uniform(images, channel_count=images.shape[1]) ** 3 for _ in range(2))
    drawing = torch.lerp(1 - 0.5 * paper, 0.5 * ink, coverage.clamp(0, 1))
    return random.choose_images(0.7, drawing, 1 - drawing)


def convert_to_texture(random: RandomSource, images: Tensor) -> Tensor:
    """Even out a photograph's brightness and contrast, which leaves a texture that fills the image."""
    width = random.draw_log_uniform(images, 1.0, 12.0)
    detail = blur_images(images - blur_images(images, width), random.draw_uniform(images, 0.1, 0.9))
    luma = compute_luma(detail)
    detail = torch.lerp(luma, detail, random.draw_uniform(images))
    energy = blur_images(normalize_rms(luma).square(), random.draw_log_uniform(images, 1.5, 10.0))
    contrast = random.draw_log_uniform(images, 9, 50) / 255
    texture = contrast * normalize_rms(detail * (energy + 0.003).rsqrt())
    return (0.3 + 0.4 * images.mean((2, 3), keepdim=True) + texture).clamp(0, 1)


def add_point_sources(random: RandomSource, images: Tensor) -> Tensor:
    """Amplify and blur a few random pixels into stars or beads, up to 30 times full scale, on a flattened image."""
    luma = compute_luma(images)
    width = random.draw_uniform(images, 0.6, 2.0)
    selected = random.draw_normal(luma) > random.draw_uniform(images, 2.5, 3.7)
    amplitude = random.draw_log_uniform(images, 0.3, 10) * random.draw_normal(luma).exp()
    sources = blur_images(selected * amplitude.clamp_max(30) * (images + luma) * 6 * width**2, width)
    background = images.mean((2, 3), keepdim=True) * random.draw_uniform(images, 0.05, 0.6)
    return torch.lerp(background, images, random.draw_uniform(images) ** 3) + sources
