"""`striate denoise`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from striate.exceptions import InvalidInputError

if TYPE_CHECKING:
    from striate.io.formats.base import ImageFile
    from striate.io.record import ImageRecord


def denoise(
    source: Path,
    target: Path,
    *,
    sigma: float | None = None,
    model: Path | None = None,
    variable: str | None = None,
    axes: str | None = None,
    as_float: Annotated[bool, Parameter(name="--float")] = False,
    plot: Path | None = None,
    jobs: int | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Remove noise from an image file or a directory of them. Only pixel values change.

    Parameters
    ----------
    source
        An image file or a directory. It is never changed.
    target
        The output file or directory.
    sigma
        The standard deviation of white noise in stored units: up to 255 for 8 bits. By default the noise is estimated.
    model
        A file written by `striate denoise-fit`, or by `striate fit` for a model that can denoise, or a pretrained
        model: hsbl or sparse-coding.
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    as_float
        Write unrounded float32 values in stored units. The output must be TIFF, .npy, .npz or .mat.
    plot
        Draw the estimated noise model of one source file in this .png, .pdf or .svg file.
    jobs
        The number of threads. The default is all cores.
    device
        A PyTorch device, such as cuda. Needs the torch extra.
    resume
        Keep the outputs of an interrupted run, and process the remaining files.
    overwrite
        Replace outputs that exist.
    """
    from striate._validation import check_positive
    from striate.cli.file_batch import FileBatch
    from striate.cli.noise_summary import NoiseSummary, check_plot_request
    from striate.cli.output_directory import lock_output_file
    from striate.denoising.methods import select_methods
    from striate.denoising.records import denoise_record
    from striate.persistence.pretrained import resolve_model_path
    from striate.persistence.storage import load
    from striate.runtime.devices import use_device

    if sigma is not None:
        check_positive("sigma", sigma, True)
    model = model and resolve_model_path(model)
    denoiser = load(model) if model else None
    with use_device(device, jobs):  # An invalid model or device is refused once, not for every file.
        select_methods(denoiser, device)
    batch = FileBatch(source, target, as_float, resume, overwrite)
    if plot:
        check_plot_request(plot, source, batch.target, sigma)
    files = batch.open_files(variable, axes)
    if sigma:
        _check_common_scale(source, files)

    summary = NoiseSummary(is_estimated=sigma is None)

    def process_records(records: "list[ImageRecord]") -> "list[ImageRecord]":
        summary.clear()
        return [
            denoise_record(record, sigma, denoiser, callback=summary.add_result, device=device, n_jobs=jobs)
            for record in records
        ]

    def report_file(path: Path) -> None:
        summary.print_lines(path)
        if plot:
            summary.save_plot(plot)

    settings = (sigma, model and model.read_bytes(), variable, axes)
    plot_locks = [lock_output_file(plot, overwrite or resume, [source])] if plot else []
    batch.process_files(process_records, "denoised", settings, [model] if model else [], plot_locks, report_file)


def _check_common_scale(source: Path, files: "Sequence[ImageFile]") -> None:
    """Raise if the files have different sample types, for which one `sigma` means different amounts of noise."""
    dtypes = {header.dtype for file in files for header in file.headers if header.dtype.kind != "b"}
    names = sorted({"float" if dtype.kind == "f" else dtype.name for dtype in dtypes})
    if len(files) > 1 and len(names) > 1:
        raise InvalidInputError(
            f"{source} mixes {' and '.join(names)} images, so one --sigma cannot suit them all; "
            "omit it, or denoise each type separately."
        )
