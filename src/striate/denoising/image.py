"""The public functions, which apply the denoiser to every channel and plane of an array."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from striate._validation import check_positive
from striate.denoising.axes import arrange_stacks, check_mask, check_pixels
from striate.denoising.estimation import estimate_stack_noise
from striate.denoising.merging import list_neighbours
from striate.denoising.methods import NetworkMethod, WhiteNoiseMethod, select_methods
from striate.denoising.noise_model import NoiseModel, create_white_noise_model
from striate.denoising.planes import Stack
from striate.denoising.restoration import restore_plane
from striate.exceptions import InvalidInputError
from striate.runtime.devices import use_device
from striate.runtime.threads import limit_threads


@dataclass(frozen=True)
class DenoisingResult:
    """A denoised image, with what was found in each of its channels."""

    image: np.ndarray
    noise_models: list[NoiseModel]
    hot_pixel_count: int


def _split_channels(pixels: np.ndarray, axes: str, mask: Any) -> tuple[tuple[int, ...], dict[tuple[int, ...], Stack]]:
    """Return the shape of the channel axes, and the stack at each index of them."""
    stacks = arrange_stacks(pixels, axes)
    masks = None if mask is None else arrange_stacks(check_mask(mask, pixels.shape, axes), axes)
    shape = stacks.shape[:-5]
    return shape, {index: Stack(stacks[index], None if masks is None else masks[index]) for index in np.ndindex(shape)}


def _estimate_channel_noise(stack: Stack, method: NetworkMethod | WhiteNoiseMethod) -> NoiseModel:
    return estimate_stack_noise(stack, method.noise_weights if isinstance(method, NetworkMethod) else None)


def _select_channel_noise(
    noise: NoiseModel, shape: tuple[int, ...], index: tuple[int, ...], stack: Stack
) -> NoiseModel:
    """Return one channel of a given model. A model without channel axes applies to every channel."""
    if noise.deviation.shape[:-3] not in ((), shape) or noise.deviation.shape[-1] not in (
        stack.plane_count,
        stack.pixels.shape[-1],
    ):
        raise InvalidInputError(
            f"sigma must be a noise model with channel axes {shape} and {stack.plane_count} plane(s), "
            f"got one whose deviation has shape {noise.deviation.shape}."
        )
    if not (np.isfinite(noise.deviation) & (noise.deviation >= 0)).all():
        raise InvalidInputError(f"sigma.deviation must be finite and >= 0, got a minimum of {noise.deviation.min()}.")
    stack.plane_count = noise.deviation.shape[-1]
    return NoiseModel(*(getattr(noise, item.name)[index if noise.deviation.ndim > 3 else ()] for item in fields(noise)))


def run_denoiser(
    image: Any,
    sigma: float | NoiseModel | None = None,
    model: Any = None,
    *,
    axes: str | None = None,
    mask: Any = None,
    device: Any = None,
    n_jobs: int | None = None,
) -> DenoisingResult:
    """Do the work of `denoise`, and also return the noise model of each channel and the number of hot pixels."""
    pixels, axes = check_pixels(image, axes)
    white_sigma = (
        None if sigma is None or isinstance(sigma, NoiseModel) else check_positive("sigma", sigma, allow_zero=True)
    )
    result = np.array(pixels, order="C")
    noise_models = []
    hot_pixel_count = 0
    with use_device(device, n_jobs):
        get_method = select_methods(model, device)
        shape, stacks = _split_channels(pixels, axes, mask)
        for channel in list(stacks) if white_sigma != 0 else []:
            stack = stacks.pop(channel)
            noise = _select_channel_noise(sigma, shape, channel, stack) if isinstance(sigma, NoiseModel) else None
            method = get_method(stack.plane_count)
            stack.find_defects = is_network = isinstance(method, NetworkMethod)
            if white_sigma is not None:
                noise = create_white_noise_model(np.full(stack.plane_count, white_sigma))
            noise_models.append(noise or _estimate_channel_noise(stack, method))
            for index in stack.indices:
                plane = stack.get_plane(index)
                neighbours = (
                    list(map(stack.get_plane, list_neighbours(index, stack.pixels.shape))) if is_network else []
                )
                output = arrange_stacks(result, axes)[channel][index]
                restore_plane(plane, neighbours, noise_models[-1], method, white_sigma, output)
                hot_pixel_count += plane.hot_pixel_count
    return DenoisingResult(result, noise_models, hot_pixel_count)


def denoise(
    image: Any,
    sigma: float | NoiseModel | None = None,
    model: Any = None,
    *,
    axes: str | None = None,
    mask: Any = None,
    device: Any = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Remove noise from a photograph, a micrograph or a stack.

    By default the noise is estimated from the image. It may be white, Poisson-Gaussian, demosaicked, filtered by a
    camera or JPEG-compressed. Isolated hot pixels are replaced. Alpha, missing pixels and blanked areas are unchanged.

    Parameters
    ----------
    image : array
        Grey `(H, W)`, or `(H, W, 1 to 4)` for grey or RGB with optional alpha. Any other layout requires `axes`.
    sigma : float or NoiseModel, optional
        A number is the standard deviation of white Gaussian noise in the image's own units: 25 in 8 bits is 25 / 255 on
        a scale of 0 to 1. A `NoiseModel` is the result of `estimate_noise`, on this image or on one like it.
    model : Denoiser or ImageModel, optional
        A fitted `Denoiser`; the default is the one that ships with the package. An `ImageModel` of HSBL, the scale
        mixture, the MRF or sparse coding serves as a prior, and removes white noise from one plane at a time.
    axes : str, optional
        One letter for each axis, as in tifffile, such as "TZCYX" or "YXC". S is grey or RGB with optional alpha.
        Neighbouring planes along T and Z are averaged wherever they agree. C and any other axis are independent.
    mask : array of bool, optional
        True at valid pixels, with the shape of the image or of its Y and X axes. NaN and infinity are always missing.
    device : str, optional
        A PyTorch device, such as "cuda".
    n_jobs : int, optional
        The number of threads. The default is every available core.

    Returns
    -------
    ndarray
        The denoised image, with the shape and dtype of `image`. Convert integers to float first to avoid rounding.

    Examples
    --------
    >>> import numpy as np
    >>> import striate
    >>> counts = np.random.default_rng(0).poisson(0.5, (128, 128)).astype("float32")
    >>> denoised = striate.denoise(counts)
    >>> print(f"{denoised.mean():.1f}", denoised.std() < counts.std() / 10)
    0.5 True
    """
    return run_denoiser(image, sigma, model, axes=axes, mask=mask, device=device, n_jobs=n_jobs).image


def estimate_noise(
    image: Any, model: Any = None, *, axes: str | None = None, mask: Any = None, n_jobs: int | None = None
) -> NoiseModel:
    """Estimate the deviation of an image's noise by intensity, frequency band and colour plane.

    Parameters
    ----------
    image : array
        Grey `(H, W)`, or `(H, W, 1 to 4)` for grey or RGB with optional alpha. Any other layout requires `axes`.
    model : Denoiser, optional
        The fitted model whose estimator is used. The default is the one that ships with the package.
    axes : str, optional
        One letter for each axis, such as "TZCYX". All the T and Z planes of a channel share one estimate.
    mask : array of bool, optional
        True at valid pixels. The other pixels, NaN and infinity do not affect the estimate.
    n_jobs : int, optional
        The number of threads. The default is every available core.

    Returns
    -------
    NoiseModel
        The model that `denoise` uses by default, and accepts as `sigma`.

    Examples
    --------
    >>> import numpy as np
    >>> import striate
    >>> ramp = np.tile(np.linspace(10, 400, 256), (256, 1))
    >>> noise = striate.estimate_noise(np.random.default_rng(0).poisson(ramp))
    >>> bool(noise.sigma_by_intensity[-1, 0] > 3 * noise.sigma_by_intensity[0, 0])
    True
    """
    pixels, axes = check_pixels(image, axes)
    with limit_threads(n_jobs):
        get_method = select_methods(model, None)
        shape, stacks = _split_channels(pixels, axes, mask)
        plane_count = max(stack.plane_count for stack in stacks.values())
        method = get_method(plane_count)
        models = []
        for channel in list(stacks):
            stack = stacks.pop(channel)
            stack.plane_count = plane_count
            stack.find_defects = isinstance(method, NetworkMethod)
            models.append(_estimate_channel_noise(stack, method))
    columns = [np.array([getattr(noise, item.name) for noise in models]) for item in fields(NoiseModel)]
    return NoiseModel(*(column.reshape(shape + column.shape[1:]) for column in columns))


def estimate_sigma(image: Any) -> float:
    """Estimate the standard deviation of white Gaussian noise. For any other noise, use `estimate_noise`.

    Parameters
    ----------
    image : array
        Grey `(H, W)`, or `(H, W, 1 to 4)` for grey or RGB with optional alpha.

    Returns
    -------
    float
        The deviation in the image's own units.

    References
    ----------
    Ponomarenko, Lukin, Zriakhov, Kaarna & Astola (2007). An automatic approach to lossy compression of AVIRIS images.

    Examples
    --------
    >>> import numpy as np
    >>> import striate
    >>> round(striate.estimate_sigma(np.random.default_rng(0).normal(100, 10, (200, 200))))
    10
    """
    [stack] = _split_channels(*check_pixels(image, None), None)[1].values()
    with limit_threads():
        return float(estimate_stack_noise(stack, None).sigma)
