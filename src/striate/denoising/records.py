"""Denoising an image record."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from striate.denoising.image import DenoisingResult, run_denoiser
from striate.io.record import ImageRecord
from striate.io.record_processing import process_record


def denoise_array(
    array: np.ndarray,
    axes: str,
    mask: np.ndarray | None,
    sigma: float | None,
    model: Any,
    callback: Callable[[DenoisingResult], None] | None = None,
    **options: Any,
) -> np.ndarray:
    """Denoise an array whose axes are some of T, Z and C, then YX or YXS, and pass the whole result to `callback`."""
    result = run_denoiser(array, sigma, model, axes=axes, mask=mask, **options)
    if callback:
        callback(result)
    return result.image


def denoise_record(record: ImageRecord, sigma: float | None = None, model: Any = None, **options: Any) -> ImageRecord:
    """Return a record that differs only in pixel values, or `record` itself if none of them changes.

    `sigma` is in stored units, and `options` are passed to `denoise_array`. Alpha and invalid samples stay as they are.
    So does a bilevel image, which cannot carry Gaussian noise.
    """
    if sigma == 0 or record.value_range == (0, 1):
        return record
    return process_record(record, partial(denoise_array, sigma=sigma, model=model, **options))
