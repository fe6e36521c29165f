"""The `torch.nn.Module` that `ImageModel.to_torch` returns."""

import copy
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from striate.exceptions import InvalidInputError
from striate.models.differentiable.encoders import build_layer_encoder
from striate.models.differentiable.implicit import TensorFunction
from striate.models.image_source import normalise_contrast
from striate.models.layers import count_responses


class ResponseMaps(torch.nn.Module):
    """Maps a batch of images to the response maps of one layer. It has no trainable parameters."""

    whitening: Tensor

    def __init__(self, model: Any, layer: str, stride: int) -> None:
        super().__init__()
        preprocessing = model.build_preprocessing()
        self.estimator = copy.deepcopy(model.estimator_)
        self.layer = layer
        self.stride = stride
        self.patch_size = model.patch_size
        self.n_frames = model.n_frames
        self.n_channels = model.patch_format.n_channels
        self.n_units = count_responses(self.estimator, layer)
        self.contrast = preprocessing.contrast
        self.register_buffer("whitening", torch.tensor(preprocessing.matrix), persistent=False)
        self._encoders: dict[tuple[torch.dtype, torch.device], TensorFunction] = {}
        self.eval()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_encoders": {}}  # Closures cannot be pickled.

    def extra_repr(self) -> str:
        return (
            f"{type(self.estimator).__name__}, layer={self.layer!r}, patch_size={self.patch_size}, stride={self.stride}"
        )

    def forward(self, images: Tensor) -> Tensor:
        """Map shape (n, channels, [frames,] height, width) to (n, units, [frames,] rows, columns)."""
        clips = self._arrange_clips(images).to(torch.promote_types(images.dtype, torch.float32))
        size = self.patch_size
        windows = clips.unfold(2, self.n_frames, 1).unfold(3, size, self.stride).unfold(4, size, self.stride)
        patches = windows.movedim(1, -1).contiguous()
        # Subtracting one pixel makes a flat patch exactly zero. The whitening product removes any constant, so the
        # pixel needs no gradient.
        patches = patches - patches[..., :1, :1, :1, :].detach()
        responses = self._compute_responses(patches.reshape(-1, len(self.whitening)))
        maps = responses.reshape(*patches.shape[:4], self.n_units).movedim(-1, 1).to(images.dtype)
        return (maps if images.ndim == 5 else maps[:, :, 0]).contiguous()

    def _arrange_clips(self, images: Tensor) -> Tensor:
        """Validate `images`, and return a view of shape (n, channels, frames, height, width)."""
        if not isinstance(images, Tensor) or not images.is_floating_point():
            actual = images.dtype if isinstance(images, Tensor) else type(images).__name__
            raise InvalidInputError(f"images must be a floating-point tensor, got {actual}.")
        clips = images
        if images.ndim == 4 and images.shape[1] == self.n_frames * self.n_channels:
            clips = images.unflatten(1, (self.n_frames, self.n_channels)).transpose(1, 2)
        is_valid = clips.ndim == 5 and clips.shape[1] == self.n_channels and clips.shape[2] >= self.n_frames
        if not is_valid or min(clips.shape[3:]) < self.patch_size:
            expected = f"(n, {self.n_frames * self.n_channels}, height, width)"
            if self.n_frames > 1:
                expected += f" or (n, {self.n_channels}, frames >= {self.n_frames}, height, width)"
            raise InvalidInputError(
                f"images must have shape {expected} with height and width >= {self.patch_size}, "
                f"got {tuple(images.shape)}."
            )
        return clips

    def _compute_responses(self, pixel_rows: Tensor) -> Tensor:
        if not len(pixel_rows):
            return pixel_rows[:, :1].expand(0, self.n_units)
        key = (pixel_rows.dtype, pixel_rows.device)
        device_type = pixel_rows.device.type
        # The solvers' tolerances require float32.
        with (
            torch.autocast(device_type, enabled=False)
            if torch.amp.is_autocast_available(device_type)
            else nullcontext()
        ):
            if key not in self._encoders:
                with torch.inference_mode(False):  # Autograd cannot save a tensor that was created in that mode.
                    self._encoders[key] = build_layer_encoder(self.estimator, self.layer, *key)
            rows = pixel_rows @ self.whitening.to(pixel_rows)
            return self._encoders[key](normalise_contrast(rows) if self.contrast else rows)
