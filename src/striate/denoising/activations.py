"""The two elementwise stages of a denoising pass.

Each formula is written once. PyTorch applies it to tensors, and numba compiles it into a loop over float32 scalars.
The argument `one` is the constant 1 in the caller's precision: a literal would widen numba's loop to float64.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from striate.runtime.arrays import Array
from striate.runtime.compilation import compile_kernel

_SQRT_HALF_BITS = np.int32(0x3F3504F3)
_LOG_TWO = np.float32(math.log(2))
_LOG2_E = np.float32(1 / math.log(2))
_ATANH_SERIES = tuple(np.float32(2 / power) for power in (7, 5, 3, 1))
_EXP2_SERIES = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(6, -1, -1))
_INLINE: Any = {"fastmath": {"contract"}, "error_model": "numpy", "forceinline": True}


def _compute_sqrt(values: Array) -> Array:
    return values.sqrt()


def _compute_log(values: Array) -> Array:
    return values.log()


def _compute_sigmoid(values: Array) -> Array:
    return values.sigmoid()


@overload(_compute_sqrt, jit_options=_INLINE)
def _compile_sqrt(values: Any) -> Any:
    def compute_sqrt(values: Any) -> Any:
        return np.sqrt(values)

    return compute_sqrt


@overload(_compute_log, jit_options=_INLINE)
def _compile_log(values: Any) -> Any:
    """The C library's logarithm and exponential do not vectorise. These series do, and are accurate to 1e-6."""

    def compute_log(values: Any) -> Any:
        bits = np.float32(values).view(np.int32)
        exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
        mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
        ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
        total = np.float32(0)
        for coefficient in _ATANH_SERIES:
            total = total * (ratio * ratio) + coefficient
        return total * ratio + np.float32(exponent) * _LOG_TWO

    return compute_log


@overload(_compute_sigmoid, jit_options=_INLINE)
def _compile_sigmoid(values: Any) -> Any:
    def compute_sigmoid(values: Any) -> Any:
        power = min(max(-values * _LOG2_E, np.float32(-60)), np.float32(60))
        exponent = np.rint(power)
        total = np.float32(0)
        for coefficient in _EXP2_SERIES:
            total = total * (power - exponent) + coefficient
        scale = np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
        return np.float32(1) / (np.float32(1) + total * scale)

    return compute_sigmoid


@register_jitable(**_INLINE)
def _compress_coefficients(c: Array, variance: Array, one: Any) -> tuple[Array, Array]:
    """Return the log energy e = log(1 + c²/σ²), and a feature with the sign of c that grows as e does."""
    total = variance + c * c
    e = _compute_log(total / variance)
    return e, (one + e) * c / _compute_sqrt(total)


@register_jitable(**_INLINE)
def _extract_noise(c: Array, variance: Array, z: Array, mean: Array, bias: Array, own: Array) -> Array:
    """Return what the Wiener gain removes from c, under a prior of mean σ·`mean` and log variance z + b₀ + κe."""
    e = _compute_log((variance + c * c) / variance)
    return (c - _compute_sqrt(variance) * mean) * _compute_sigmoid(-(z + bias + own * e))


@compile_kernel
def _compress_rows(c: np.ndarray, variance: np.ndarray, energy: np.ndarray, signed: np.ndarray) -> None:
    for index in range(len(c)):
        energy[index], signed[index] = _compress_coefficients(c[index], variance[index], np.float32(1))


@compile_kernel
def _extract_noise_rows(
    c: np.ndarray, variance: np.ndarray, z: np.ndarray, mean: np.ndarray, bias: np.ndarray, own: np.ndarray
) -> np.ndarray:
    noise = np.empty_like(c)
    for row in range(c.shape[0]):
        for k in range(c.shape[1]):
            noise[row, k] = _extract_noise(c[row, k], variance[row, k], z[row, k], mean[row, k], bias[k], own[k])
    return noise


def compute_features(c: Array, variance: Array, dtype: Any) -> tuple[Array, Array]:
    """Return the log energies and the signed features of coefficients `c`, `(..., m)`, in `dtype`."""
    if not isinstance(c, np.ndarray):
        energy, signed = _compress_coefficients(c, variance, 1.0)
        return energy.to(dtype), signed.to(dtype)
    energy, signed = np.empty((2, *c.shape), dtype)
    _compress_rows(c.ravel(), variance.ravel(), energy.ravel(), signed.ravel())
    return energy, signed


def extract_noise(c: Array, variance: Array, z: Array, mean: Array, bias: Array, own: Array) -> Array:
    """Return the expected noise in coefficients `c`, `(..., m)`. `bias` and `own` have shape `(m,)`."""
    function = _extract_noise_rows if isinstance(c, np.ndarray) else _extract_noise
    return function(c, variance, z, mean, bias, own)
