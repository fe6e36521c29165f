"""Rebuilding or inpainting an image record, with its stacks, orientation and invalid samples."""

from dataclasses import replace

import numpy as np

from striate.exceptions import InvalidInputError, format_parameter
from striate.io.conversion import apply_orientation
from striate.io.record import ImageRecord
from striate.io.record_processing import process_record
from striate.models.reconstruction.arrays import Reconstructor

_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # Every other EXIF orientation is its own inverse.


def reconstruct_record(record: ImageRecord, reconstructor: Reconstructor, mask: np.ndarray | None) -> ImageRecord:
    """Return a record that differs only in pixel values. `mask` is upright, and applies to every plane.

    Samples that are not finite, or that equal the file's no-data value, never affect the others. With a `mask` they
    are inferred, and without one they are kept.
    """
    has_frames = reconstructor.model.n_frames > 1
    source = _label_frame_axis(record) if has_frames else record
    if mask is not None:
        mask = _orient_mask(mask, record)
        source = replace(source, nodata=None)

    def process_image(image: np.ndarray, valid: np.ndarray) -> np.ndarray:
        if mask is not None:
            return reconstructor.process_image(image, valid)
        if valid.all():
            return reconstructor.process_image(image)
        if not valid.any():
            return image
        return np.where(valid, reconstructor.process_image(reconstructor.process_image(image, valid)), image)

    def process_array(array: np.ndarray, axes: str, declared_valid: np.ndarray | None) -> np.ndarray:
        valid = np.isfinite(array)
        if declared_valid is not None:
            valid &= declared_valid
        if record.nodata is not None:
            valid &= ~np.isin(array, [record.nodata])
        if mask is not None:
            valid &= mask[..., None] if "S" in axes else mask
        result = np.empty_like(array)
        # T is the first axis, so this selects whole clips for a space-time model.
        for position in np.ndindex(array.shape[has_frames : axes.index("Y")]):
            index = (slice(None), *position) if has_frames else position
            result[index] = process_image(array[index], valid[index])
        return result

    pixels = process_record(source, process_array).pixels
    return record if pixels is record.pixels else replace(record, pixels=pixels)


def _label_frame_axis(record: ImageRecord) -> ImageRecord:
    """Return the record with a T axis. A stack whose only other axis is not one of channels is taken for a clip."""
    if "T" in record.axes:
        return record
    stack_axes = [axis for axis in record.axes if axis not in "CYXS"]
    if len(stack_axes) != 1:
        raise InvalidInputError(f"a space-time model requires a stack with a T axis, got axes {record.axes}.")
    return replace(record, axes=record.axes.replace(stack_axes[0], "T"))


def _orient_mask(mask: np.ndarray, record: ImageRecord) -> np.ndarray:
    """Convert an upright mask to the orientation in which `record` is stored."""
    upright_shape = apply_orientation(record).transpose("YX").pixels.shape[-2:]
    if mask.shape != upright_shape:
        raise InvalidInputError(
            f"{format_parameter('mask')} must have the image's height and width {upright_shape}, got {mask.shape}."
        )
    orientation = _INVERSE_ORIENTATIONS.get(record.orientation, record.orientation)
    return apply_orientation(ImageRecord(mask, "YX", orientation=orientation)).pixels
