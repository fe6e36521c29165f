"""The ways in which a model finds the noise in a tile."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from striate.denoising.denoiser import Denoiser, load_default_denoiser
from striate.denoising.network import BAND_COUNT, Weights, predict_noise, prepare_weights, select_weights, split_passes
from striate.denoising.noise_network import CELL_SIZE
from striate.denoising.tiles import Tiling
from striate.exceptions import InvalidInputError, format_parameter
from striate.runtime.devices import to_device, to_host

NETWORK_TILING = Tiling(grid=CELL_SIZE, overlap=32, border=0, max_side=576)
_MAX_WHITE_RATIO = 1.001
_MIN_POINT_SOURCE_SKEWNESS = 4.0
_WHITE_TILING = Tiling(grid=4, overlap=32, border=8, min_halved_side=100)


@dataclass(frozen=True)
class NetworkMethod:
    """Denoises all planes jointly, under any noise model."""

    predict_noise: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Maps planes, `(H, W, planes)`, and their variance maps to their noise."""
    noise_weights: Weights
    tiling: Tiling = NETWORK_TILING


@dataclass(frozen=True)
class WhiteNoiseMethod:
    """Denoises one plane at a time, under white noise."""

    build_predictor: Callable[[float], Callable[[np.ndarray], np.ndarray]]
    """Maps the clean plane's deviation to a function from a plane to its noise, all in units of the noise."""
    tiling: Tiling


def _complete_passes(weights: Weights) -> Weights:
    """Add the roles that a denoiser from release 0.1.0 lacks, with the values that leave its result unchanged."""
    completed = dict(weights)
    for index, w in enumerate(split_passes(weights)):
        d, m = w["drive"].shape
        shapes = {
            "signed_drive": (d, m),
            "means": (m, d),
            "noise_drive": (d, BAND_COUNT),
            "noise_mixing": (m, BAND_COUNT),
        }
        completed |= {f"{index}/{role}": np.zeros(shape, np.float32) for role, shape in shapes.items()}
    return completed


def _build_predictor(weights: Weights, device: Any) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    @cache
    def load_weights() -> Weights:
        if device is None:
            return prepare_weights(weights)
        return {name: to_device(array, device) for name, array in weights.items()}

    def predict_tile_noise(planes: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return to_host(
            predict_noise(load_weights(), to_device(planes[None], device), to_device(variance[None], device))
        )[0]

    return predict_tile_noise


def _has_point_sources(luminance: np.ndarray) -> bool:
    """Return whether the skewness of `luminance` exceeds `_MIN_POINT_SOURCE_SKEWNESS`."""
    centred = luminance - luminance.mean(dtype=np.float64)
    squares = centred * centred
    return bool(np.mean(squares * centred) > _MIN_POINT_SOURCE_SKEWNESS * squares.mean() ** 1.5)


def _route_noise(predict_any: Any, predict_white: Any, planes: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Call `predict_white` on a grey plane if `variance` is constant, and `predict_any` otherwise.

    The white-noise network was not trained on point sources and reduces their flux, so those also use `predict_any`.
    """
    if variance.max() > _MAX_WHITE_RATIO * variance.min() or _has_point_sources(planes[..., 0]):
        return predict_any(planes, variance)
    border = _WHITE_TILING.border
    padded = np.pad(planes, [(border, border), (border, border), (0, 0)], "reflect")
    constant = np.full((len(padded) // 2, padded.shape[1] // 2, BAND_COUNT), variance.min())
    return predict_white(padded, constant)[border:-border, border:-border]


def _select_network(weights: Weights, plane_count: int, device: Any) -> NetworkMethod | WhiteNoiseMethod:
    if joint := select_weights(weights, "grey" if plane_count == 1 else "colour"):
        predict_joint = _build_predictor(joint, device)
        if plane_count == 1 and (white := select_weights(weights, "white")):
            predict_joint = partial(_route_noise, predict_joint, _build_predictor(_complete_passes(white), device))
        return NetworkMethod(predict_joint, select_weights(joint, "noise"))
    grey = select_weights(weights, "grey")
    predict = _build_predictor(grey or _complete_passes(weights), device)

    def predict_white_noise(plane: np.ndarray) -> np.ndarray:
        variance = np.ones((plane.shape[0] // 2, plane.shape[1] // 2, BAND_COUNT), np.float32)
        return predict(plane[..., None], variance)[..., 0]

    return WhiteNoiseMethod(lambda deviation: predict_white_noise, NETWORK_TILING if grey else _WHITE_TILING)


@cache
def _select_default_network(plane_count: int) -> NetworkMethod | WhiteNoiseMethod:
    return _select_network(load_default_denoiser().weights_, plane_count, None)


def select_methods(model: Any, device: Any) -> Callable[[int], NetworkMethod | WhiteNoiseMethod]:
    """Return the function from a plane count to `model`'s method. A model that cannot denoise is refused."""
    if model is None and device is None:
        return _select_default_network
    model = load_default_denoiser() if model is None else model
    if isinstance(model, Denoiser):
        if not hasattr(model, "weights_"):
            raise InvalidInputError("model is a Denoiser that has not been fitted; call its fit method first.")
        return cache(partial(_select_network, model.weights_, device=device))

    from striate.denoising.priors import build_prior_predictor, check_prior, get_patch_stride

    check_prior(model)
    if device is not None:
        raise InvalidInputError(
            f"{format_parameter('device', device)} requires a Denoiser, but model is an ImageModel."
        )
    tiling = Tiling(get_patch_stride(model), model.patch_size, model.patch_size, min_halved_side=100)
    return lambda plane_count: WhiteNoiseMethod(partial(build_prior_predictor, model), tiling)
