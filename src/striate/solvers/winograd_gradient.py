"""Winograd's correlation as a differentiable operation on PyTorch's CPU tensors, for 3×3 kernels.

PyTorch's own CPU convolution is the direct sum. Here both gradients take a quarter of its multiplications too: that of
the maps is a correlation with the flipped kernel, and that of the kernel is Gᵀ[Σ (A ∂Y Aᵀ) ∘ (Bᵀ d B)]G over the tiles.
"""

from typing import Any

import torch
from torch import Tensor

from striate.solvers.winograd import WinogradKernel, compute_kernel_gradient


class WinogradCorrelation(torch.autograd.Function):
    """kernel ⋆ maps with one position of zero padding, in the layouts of `striate.solvers.convolution`."""

    @staticmethod
    def forward(context: Any, maps: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(maps, kernel)
        return torch.from_numpy(WinogradKernel(kernel.detach().numpy()).correlate(maps.detach().numpy(), 1))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        maps, kernel = (tensor.detach().numpy() for tensor in context.saved_tensors)
        gradient = gradients[0].numpy()
        maps_gradient = WinogradKernel(kernel[:, ::-1, ::-1].swapaxes(0, 3)).correlate(gradient, 1)
        return torch.from_numpy(maps_gradient), torch.from_numpy(compute_kernel_gradient(maps, gradient))
