"""A training batch: a fixed mixture of white, sensor, camera and no noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from striate.denoising.simulation import scenes
from striate.denoising.simulation.camera import add_camera_noise
from striate.denoising.simulation.primitives import RandomSource, compute_luma, quantize_images
from striate.denoising.simulation.sensor import add_sensor_noise

# The shares of sensor noise, camera noise and clean images, by plane count. The rest has white noise.
_SHARES = {1: (0.16, 0.08, 0.13), 3: (0.1, 0.33, 0.08)}


class Batch(NamedTuple):
    """Images of shape `(n, planes, size, size)`."""

    noisy: Tensor
    target: Tensor
    sigma: Tensor
    """`(n, 1, 1, 1)`: the deviation of white noise where the denoiser is told it, and 0 where it is estimated."""
    step: Tensor
    """`(n, 1, 1, 1)`: the quantisation step, or 0 where there is none."""
    has_grain: Tensor
    """`(n, 1, 1, 1)`: 1 for a photograph with no added noise, whose own faint grain is neither signal nor noise."""


def sample_batch(random: RandomSource, tiles: Tensor, plane_count: int, count: int, size: int) -> Batch:
    """Simulate `count` pairs, at least 4, from clean `tiles` in [0, 1]."""
    sensor_count, camera_count, clean_count = (max(1, round(share * count)) for share in _SHARES[plane_count])

    def sample_crops(crop_count: int, zoom: tuple[float, float]) -> Tensor:
        crops = scenes.sample_crops(random, tiles, crop_count, size, zoom)
        return compute_luma(crops) if plane_count == 1 else crops

    white = sample_crops(count - sensor_count - camera_count - clean_count, (0.3, 1.3))
    white = random.choose_images(0.2, scenes.vary_tone(random, white), white)
    white = random.choose_images(0.02, scenes.add_point_sources(random, white), white)
    sigma = (2 + 73 * random.draw_uniform(white) ** 1.5) / 255

    sensor = scenes.vary_tone(random, sample_crops(sensor_count, (0.65, 4.0)))
    sensor = random.choose_images(0.3, scenes.remove_faint_detail(random, sensor), sensor)
    sensor = random.choose_images(0.35, sensor ** random.draw_uniform(sensor, 1, 4), sensor)
    sensor = random.choose_images(0.05, scenes.convert_to_drawing(random, sensor), sensor)
    sensor = random.choose_images(0.05, scenes.convert_to_texture(random, sensor), sensor)
    sensor = random.choose_images(0.12, scenes.add_point_sources(random, sensor), sensor)
    sensor_noisy, sensor, is_sensor_quantized = add_sensor_noise(random, sensor)

    camera = scenes.vary_tone(random, sample_crops(camera_count, (0.9, 5.0)))
    camera = random.choose_images(0.92, scenes.remove_faint_detail(random, camera), camera)
    camera = random.choose_images(0.05, 0.1 + 0.8 * scenes.convert_to_drawing(random, camera), camera)

    clean = sample_crops(clean_count, (0.6, 1.7))
    clean = random.choose_images(0.5, scenes.convert_to_texture(random, clean), clean)
    clean = quantize_images(random.choose_images(0.12, scenes.convert_to_drawing(random, clean), clean))

    noisy = [white + sigma * random.draw_normal(white), sensor_noisy, add_camera_noise(random, camera), clean]
    # Converting 8-bit values, as from colour to grey, hides their step.
    known_step = random.choose_images(0.85, sigma.new_full((camera_count + clean_count, 1, 1, 1), 1 / 255), 0.0)
    step = torch.cat([torch.zeros_like(sigma), is_sensor_quantized / 255, known_step])
    given_sigma = torch.cat([random.choose_images(0.7, sigma, 0.0), sigma.new_zeros(count - len(white), 1, 1, 1)])
    has_grain = (torch.arange(count, device=tiles.device) >= count - clean_count).float()[:, None, None, None]
    return Batch(torch.cat(noisy), torch.cat([white, sensor, camera, clean]), given_sigma, step, has_grain)
