"""HSBL's inference on every patch of an image at once, unrolled into a few passes with free weights.

The estimate u starts as the noisy image x. Each pass computes, at every position of its stride,

    c = analysis(u, x − u)                    coefficients of overlapping patches
    σ² = mixing · bands                       the noise variance of each coefficient
    e = log(1 + c²/σ²)                        log energies; s is their signed counterpart
    v ← shrink(v + Ue + U's + lateral(v))     sparse causes, shared with neighbouring patches
    z = b₀ + Bv + κe,   μ = σMv               each coefficient's log prior variance over σ², and its prior mean
    u ← u − synthesis((c − μ)/(1 + exp z))    the Wiener estimate

v carries over from pass to pass. The result does not depend on the image's offset or units.
"""

from functools import partial

import numpy as np

from striate.denoising.activations import compute_features, extract_noise
from striate.denoising.operations import apply_lateral_step, average_blocks, compute_softmax, map_positions
from striate.runtime.arrays import Array, get_namespace
from striate.solvers.convolution import correlate, correlate_transpose
from striate.solvers.winograd import WinogradKernel

Weights = dict[str, Array]
"""Arrays by name. Their shapes determine the architecture."""

STRIDES_PER_PATCH = 4
BAND_COUNT = 5


def select_weights(weights: Weights, prefix: str) -> Weights:
    """Return the weights named "<prefix>/...", without that prefix."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in weights.items() if name.startswith(f"{prefix}/")}


def split_passes(weights: Weights) -> list[Weights]:
    """Group weights named "<pass index>/<role>" by pass."""
    return [select_weights(weights, str(index)) for index in range(sum(name.endswith("/analysis") for name in weights))]


def prepare_weights(weights: Weights) -> Weights:
    """Return NumPy weights with each lateral kernel, plus the identity, in Winograd's form."""
    prepared = dict(weights)
    for name, kernel in weights.items():
        if "/lateral" in name:
            with_identity = kernel.copy()
            with_identity[:, 1, 1] += np.eye(len(kernel), dtype=kernel.dtype)
            prepared[name] = WinogradKernel(with_identity)
    return prepared


def _compute_coefficients(analysis: Array, image: Array, noise: Array, stride: int) -> Array:
    """Return c. The filters on u have zero mean; a pass with twice the image's channels also sees x − u."""
    xp = get_namespace(image)
    plane_count = image.shape[3]
    on_estimate = analysis[..., :plane_count]
    filters = on_estimate - xp.mean(on_estimate, axis=(1, 2), keepdims=True)
    if analysis.shape[3] == plane_count:
        return correlate(image - noise, filters, stride, mirror=True)
    filters = xp.concat([filters, analysis[..., plane_count:]], axis=3)
    return correlate(xp.concat([image - noise, noise], axis=3), filters, stride, mirror=True)


def _drive_causes(w: Weights, mixing: Array, c: Array, bands: Array, spectrum: Array, *earlier: Array) -> Array:
    """Return Ue + U's, plus a term for the shape of the noise spectrum, plus the causes of earlier passes."""
    energy, signed = compute_features(c, bands @ mixing, w["drive"].dtype)
    v = energy @ w["drive"].T
    for term in (signed @ w["signed_drive"].T, spectrum @ w["noise_drive"].T, *earlier):
        v += term
    return v


def _filter_coefficients(w: Weights, mixing: Array, c: Array, bands: Array, v: Array) -> Array:
    """Return (c − μ)/(1 + exp z)."""
    return extract_noise(c, bands @ mixing, v @ w["components"].T, v @ w["means"].T, w["bias"], w["own"])


def predict_noise(weights: Weights, image: Array, variance: Array) -> Array:
    """Return x − u.

    `image` is x, `(n, H, W, planes)`, where the largest stride divides H and W. `variance` is the noise variance in
    each band of each plane at stride 2, `(n, H/2, W/2, BAND_COUNT · planes)`.
    For white noise every entry is σ².
    """
    xp = get_namespace(image)
    noise = xp.zeros_like(image)
    causes: dict[int, Array] = {}
    noise_maps: dict[int, tuple[Array, Array]] = {}
    previous_stride = 0
    for w in split_passes(weights):
        stride = w["analysis"].shape[1] // STRIDES_PER_PATCH
        if stride not in noise_maps:
            bands = average_blocks(variance, stride // 2)
            spectrum = xp.log(bands / xp.mean(bands, axis=3, keepdims=True) + 1e-3) / 3
            noise_maps[stride] = bands, xp.astype(spectrum, w["drive"].dtype, copy=False)
        bands, spectrum = noise_maps[stride]
        mixing = compute_softmax(w["noise_mixing"], axis=1).T
        earlier = [causes.pop(stride)] if stride in causes else []
        if "carry" in w:
            resample = correlate if stride > previous_stride else correlate_transpose
            earlier.append(resample(causes[previous_stride], w["carry"], 2))
        c = _compute_coefficients(w["analysis"], image, noise, stride)
        v = map_positions(partial(_drive_causes, w, mixing), c, bands, spectrum, *earlier)
        del earlier
        for step in range(sum(role.startswith("lateral") for role in w)):
            v = apply_lateral_step(v, w[f"lateral{step}"], w[f"threshold{step}"])
        c = map_positions(partial(_filter_coefficients, w, mixing), c, bands, v)
        noise = noise + correlate_transpose(c, w["synthesis"], stride)
        causes[stride] = v
        previous_stride = stride
    return noise
