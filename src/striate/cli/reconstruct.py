"""`striate reconstruct`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from striate.exceptions import InvalidInputError

if TYPE_CHECKING:
    import numpy as np


def reconstruct(
    model: Path,
    source: Path,
    target: Path,
    *,
    mask: Path | None = None,
    stride: int | None = None,
    variable: str | None = None,
    axes: str | None = None,
    as_float: Annotated[bool, Parameter(name="--float")] = False,
    jobs: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Rebuild an image file or a directory of them from a model's codes, or inpaint them. Only pixel values change.

    Parameters
    ----------
    model
        A model file written by `striate fit`, or a pretrained model: outer-product, hsbl or sparse-coding.
    source
        An image file or a directory. It is never changed.
    target
        The output file or directory.
    mask
        An image that is white at valid pixels and black at missing ones. Only the missing pixels are changed.
    stride
        The distance between adjacent patches, in pixels. The default is a third of a patch.
    variable
        The array to read from .mat and .npz sources.
    axes
        The axes of arrays whose file does not name them, such as TYX or YXC.
    as_float
        Write unrounded float32 values in stored units. The output must be TIFF, .npy, .npz or .mat.
    jobs
        The number of threads. The default is every usable CPU, up to OMP_NUM_THREADS.
    resume
        Keep the outputs of an interrupted run, and process the remaining files.
    overwrite
        Replace outputs that exist.
    """
    from striate.cli.file_batch import FileBatch
    from striate.cli.models import load_image_model
    from striate.models.reconstruction.arrays import Reconstructor
    from striate.models.reconstruction.records import reconstruct_record
    from striate.persistence.pretrained import resolve_model_path
    from striate.runtime.threads import resolve_thread_count

    model = resolve_model_path(model)
    batch = FileBatch(source, target, as_float, resume, overwrite)
    batch.open_files(variable, axes, excluded=mask)
    valid = _read_mask(mask) if mask else None
    reconstructor = Reconstructor(load_image_model(model, resolve_thread_count(jobs)), stride, has_mask=bool(mask))
    inputs = [model, mask] if mask else [model]
    settings = ([path.read_bytes() for path in inputs], stride, variable, axes)
    batch.process_files(
        lambda records: [reconstruct_record(record, reconstructor, valid) for record in records],
        "reconstructed",
        settings,
        inputs,
    )


def _read_mask(path: Path) -> "np.ndarray":
    """Return where the image exceeds half of its maximum, which tolerates anti-aliasing and lossy compression."""
    from striate.images.datasets import read_image

    values = read_image(path)
    if values.max() <= 0:
        raise InvalidInputError(f"{path} is black everywhere; --mask must be white at valid pixels.")
    return values > values.max() / 2
