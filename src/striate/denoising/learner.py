"""One network's training step, wholly on a PyTorch device: simulate a batch, differentiate both losses and update."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from striate.denoising import noise_network
from striate.denoising.network import STRIDES_PER_PATCH, Weights, predict_noise, select_weights
from striate.denoising.operations import average_blocks
from striate.denoising.simulation.batches import sample_batch
from striate.denoising.simulation.primitives import RandomSource

_WEIGHT_DECAY = 0.03
_MOMENTUM = 0.95
_MARGIN = 32  # The noise estimator sees a larger crop than the denoiser, which costs far more for each pixel.
_ERROR_FLOOR = 2e-5  # 47 dB. The loss counts every decibel alike down to about here.
_VARIANCE_FLOOR = 2e-6  # About the rounding error of 8 bits, which the clean photographs already have.
# The grain of a clean photograph in each band, in 8-bit levels, and in total. Calling it signal would teach the
# networks to leave a camera's compressed noise, which looks the same, so neither loss counts errors below it.
_GRAIN_DEVIATIONS = (1.2, 2.2, 3.6, 5.5, 8.0)
_GRAIN_VARIANCE = 8e-5
_FULL_PRECISION_ROLES = ("analysis", "synthesis", "noise_mixing", "bias", "own")


def estimate_variance(weights: Weights, planes: Tensor, step: Tensor) -> Tensor:
    """Return the noise variance maps of each image, at stride 2."""
    luminance = noise_network.smooth_luminance(planes)
    position = noise_network.locate_knots(luminance, luminance.amin((1, 2), True), luminance.amax((1, 2), True))
    scale = planes.square().mean((1, 2, 3), keepdim=True) + 1e-10
    cells = noise_network.describe_cells(weights, planes * scale.rsqrt(), position, step * scale.rsqrt())
    table = noise_network.estimate_table(weights, cells)
    return scale * noise_network.interpolate_table(table.clamp(-25, 8), position).exp()


def compute_estimation_loss(variance: Tensor, noise: Tensor, has_grain: Tensor) -> Tensor:
    """Return the Gaussian negative log-likelihood of the true noise's Haar details, with a bounded gradient."""
    losses = []
    strides = noise_network.BAND_STRIDES
    bands = zip(variance.chunk(len(strides), 3), noise_network.compute_band_energies(noise), strides, strict=True)
    for (band, energy, stride), grain in zip(bands, _GRAIN_DEVIATIONS, strict=True):
        floor = _VARIANCE_FLOOR + has_grain * (grain / 255) ** 2
        band = average_blocks(band, stride // 2) + floor
        ratio = ((energy + floor) / band).mean((1, 2))
        losses.append(band.log().mean() + (ratio.clamp_max(6) + 6 * (ratio.clamp_min(6) / 6).log()).mean())
    return torch.stack(losses).mean()


def compute_denoising_loss(weights: Weights, noisy: Tensor, noise: Tensor, variance: Tensor, floor: Tensor) -> Tensor:
    """Return the mean log squared error. Errors on point sources above full scale count relative to their height."""
    if noisy.is_cuda:
        weights = {
            name: array if name.endswith(_FULL_PRECISION_ROLES) else array.bfloat16() for name, array in weights.items()
        }
    error = (predict_noise(weights, noisy, variance) - noise).square()
    height = (noisy - noise)[..., :1] / math.sqrt(noisy.shape[3])
    return ((error / height.clamp_min(1)).mean((1, 2, 3)) + floor).log().mean()


def _get_update_scale(name: str, weight: Tensor) -> float:
    """Return the RMS of a weight's update at a learning rate of 1."""
    if weight.ndim == 1 or name.endswith("noise_mixing"):
        return 0.3
    scale = weight[0].numel() ** -0.5
    if name.endswith("synthesis"):  # The patches overlap, so their sum is larger than any one.
        return 0.5 * scale / STRIDES_PER_PATCH**2
    return scale * (0.4 if name.startswith("noise/") or name.endswith(("analysis", "means", "signed_drive")) else 1.0)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values near 1, by the Newton-Schulz iteration of Muon (Jordan et al. 2024).

    `torch.optim.Muon` always iterates in bfloat16, which on most CPUs takes longer than the rest of a step.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    X = (matrix / matrix.norm().clamp_min(1e-7)).to(torch.bfloat16 if matrix.is_cuda else matrix.dtype)
    for _ in range(5):
        gram = X @ X.T
        X = torch.addmm(X, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), X, beta=3.4445)
    return X


@contextmanager
def _configure_capture() -> Iterator[None]:
    """Let cuDNN use TF32 and select its fastest algorithms, and silence the compiler's performance advice."""
    cudnn: Any = torch.backends.cudnn
    settings = (
        (cudnn, "benchmark", True),
        (cudnn.conv, "fp32_precision", "tf32"),
        (cudnn.rnn, "fp32_precision", "tf32"),
    )
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module="torch")
        for backend, name, value in settings:
            stack.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        yield


class NetworkLearner:
    """Trains one network in place, with Muon for its matrices and Adam for the other weights.

    On CUDA the denoising loss is compiled and the whole step is replayed as one graph, on a stream of its own. The
    optimisers compute unit steps from zero, which are then scaled by a learning rate that is a tensor on the device.
    """

    def __init__(self, state: Weights, tiles: Tensor, plane_count: int, batch_size: int, crop_size: int) -> None:
        self.tiles = tiles
        self.plane_count = plane_count
        self.batch_size = batch_size
        self.crop_size = crop_size
        self.weights = {name: array.detach().requires_grad_() for name, array in state.items() if ":" not in name}
        self.random = RandomSource(torch.Generator(tiles.device))
        self.axes = torch.tensor(noise_network.OPPONENT_AXES if plane_count == 3 else [[1.0]]).float().to(tiles.device)
        self.learning_rate = torch.zeros((), device=tiles.device)
        self.losses = torch.zeros(2, device=tiles.device)
        zeros = {name: torch.zeros_like(array) for name, array in self.weights.items()}
        self.momenta = {name: array for name, array in zeros.items() if array.ndim > 1 and "noise_" not in name}
        self.directions = {name: array for name, array in zeros.items() if name not in self.momenta}
        self.adam = torch.optim.Adam(
            self.directions.values(), lr=2.0, betas=(0.95, 0.99), eps=1e-10, capturable=tiles.is_cuda, foreach=True
        )
        self.stream = torch.cuda.Stream(tiles.device) if tiles.is_cuda else None
        self._compute_loss: Callable[..., Tensor] = compute_denoising_loss
        if tiles.is_cuda:
            self._compute_loss = torch.compile(compute_denoising_loss, dynamic=False)
        self._run = self._build_step()
        self.state = self._collect_state()
        for name, array in self.state.items():
            if name in state:
                array.copy_(state[name])
            else:
                array.zero_()

    def _collect_state(self) -> Weights:
        """Return the live weights, and the optimisers' moments under names of the form "<weight>:<moment>"."""
        state = {name: array.detach() for name, array in self.weights.items()}
        for name, direction in self.directions.items():
            state |= {f"{name}:{role}": moment for role, moment in self.adam.state[direction].items()}
        return state | {f"{name}:momentum": momentum for name, momentum in self.momenta.items()}

    def _build_step(self) -> Callable[[], None]:
        """Take steps with a learning rate of zero, which create the moments, and on CUDA capture one."""
        if self.stream is None:
            self._apply_gradients([torch.zeros_like(array) for array in self.weights.values()])
            return self._take_step
        torch.cuda.synchronize(self.tiles.device)
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self.random.generator)
        with _configure_capture():
            with torch.cuda.stream(self.stream):
                for _ in range(2):
                    self._take_step()
            with torch.cuda.graph(graph, stream=self.stream):
                self._take_step()
        return graph.replay

    def _take_step(self) -> None:
        batch = sample_batch(self.random, self.tiles, self.plane_count, self.batch_size, self.crop_size + 2 * _MARGIN)
        noisy, noise = (
            (images.movedim(1, 3)[..., None, :] * self.axes).sum(4).contiguous()
            for images in (batch.noisy - batch.noisy.mean((2, 3), keepdim=True), batch.noisy - batch.target)
        )
        variance = estimate_variance(select_weights(self.weights, "noise"), noisy, batch.step)
        used_variance = torch.where(batch.sigma > 0, batch.sigma.square(), variance.detach())
        crops = [
            maps[:, border:-border, border:-border].contiguous()
            for maps, border in ((noisy, _MARGIN), (noise, _MARGIN), (used_variance, _MARGIN // 2))
        ]
        passes = {name: array for name, array in self.weights.items() if not name.startswith("noise/")}
        floor = _ERROR_FLOOR + _GRAIN_VARIANCE * batch.has_grain.ravel()
        estimation_loss = compute_estimation_loss(variance, noise, batch.has_grain)
        losses = torch.stack([self._compute_loss(passes, *crops, floor), estimation_loss])
        self._apply_gradients(list(torch.autograd.grad(losses.sum(), list(self.weights.values()))))
        self.losses.copy_(losses.detach())

    @torch.no_grad()
    def _apply_gradients(self, gradients: list[Tensor]) -> None:
        finite_gradients = {
            name: gradient.nan_to_num(0, 0, 0) for name, gradient in zip(self.weights, gradients, strict=True)
        }
        for name, direction in self.directions.items():
            direction.grad = finite_gradients[name].contiguous()
            direction.zero_()
        self.adam.step()
        retained = 1 - _WEIGHT_DECAY * self.learning_rate
        for name, weight in self.weights.items():
            scale = _get_update_scale(name, weight)
            if name in self.momenta:
                momentum = self.momenta[name].lerp_(finite_gradients[name], 1 - _MOMENTUM)
                matrix = _orthogonalize_matrix(finite_gradients[name].lerp(momentum, _MOMENTUM).flatten(1))
                scale *= -math.sqrt(max(matrix.shape))
                weight.mul_(retained).addcmul_(matrix.reshape(weight.shape), self.learning_rate, value=scale)
            else:
                weight.addcmul_(self.directions[name], self.learning_rate, value=scale)

    def start_step(self, seed: int, learning_rate: float) -> None:
        """Take one step on the batch of this seed. On CUDA it is only queued; `collect_losses` orders later work."""
        self.random.generator.manual_seed(seed)
        if self.stream is not None:
            self.stream.wait_stream(torch.cuda.current_stream(self.tiles.device))
        with torch.cuda.stream(self.stream):
            self.learning_rate.fill_(learning_rate)
            self._run()

    def collect_losses(self) -> Tensor:
        """Return the denoising and the estimation loss of the last step, on the device."""
        if self.stream is not None:
            torch.cuda.current_stream(self.tiles.device).wait_stream(self.stream)
        return self.losses.clone()
