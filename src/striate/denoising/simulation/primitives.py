"""Random draws and filters on batches of square images, `(n, channels, size, size)`."""

import math

import torch
from torch import Tensor


class RandomSource:
    """Draws from one generator, so that training neither reads nor changes PyTorch's global random state."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def draw_uniform(self, batch: Tensor, low: float = 0.0, high: float = 1.0, channel_count: int = 1) -> Tensor:
        """Return one value for each image of `batch`, `(n, channel_count, 1, 1)`."""
        values = torch.empty(len(batch), channel_count, 1, 1, device=batch.device)
        return values.uniform_(low, high, generator=self.generator)

    def draw_log_uniform(self, batch: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
        """Return one value for each image of `batch`, uniform in its logarithm."""
        return self.draw_uniform(batch, math.log(low), math.log(high), channel_count).exp()

    def draw_normal(self, batch: Tensor) -> Tensor:
        """Return white Gaussian noise of unit variance, with the shape of `batch`."""
        return torch.randn(batch.shape, device=batch.device, generator=self.generator)

    def draw_indices(self, limit: int, count: int, device: torch.device) -> Tensor:
        """Return `count` integers below `limit`."""
        return torch.randint(limit, (count,), device=device, generator=self.generator)

    def choose_images(self, probability: float, selected: Tensor, otherwise: Tensor | float) -> Tensor:
        """Return each image of `selected` with this probability, and that of `otherwise` for the rest."""
        return torch.where(self.draw_uniform(selected) < probability, selected, otherwise)


def compute_luma(images: Tensor) -> Tensor:
    """Return 0.299 R + 0.587 G + 0.114 B; grey images are unchanged."""
    if images.shape[1] == 1:
        return images
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def compute_mean_square(images: Tensor) -> Tensor:
    """Return the mean square of each image, `(n, 1, 1, 1)`, kept above zero."""
    return images.square().mean((1, 2, 3), keepdim=True) + 1e-14


def normalize_rms(images: Tensor) -> Tensor:
    """Scale each image to a mean square of 1."""
    return images * compute_mean_square(images).rsqrt()


def quantize_images(images: Tensor) -> Tensor:
    """Clip to [0, 1] and round to 8 bits."""
    return (255 * images.clamp(0, 1)).round() / 255


def blur_images(images: Tensor, width: Tensor | float, row_width: Tensor | float | None = None) -> Tensor:
    """Apply a Gaussian of deviation `width` pixels, one for each image; `row_width` sets another along the rows."""
    offsets = torch.arange(images.shape[3], device=images.device)
    distances = (offsets[:, None] - offsets).square()

    def create_matrix(deviation: Tensor | float) -> Tensor:
        return (-0.5 * distances / (deviation + 1e-3) ** 2).clamp_min(-60).softmax(-1)

    vertical = create_matrix(width)
    return vertical @ images @ (vertical if row_width is None else create_matrix(row_width)).mT
