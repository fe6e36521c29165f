"""`striate fit`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from striate.exceptions import InvalidInputError, format_parameter
from striate.models.registry import MODELS

_BUILT_IN_COPY_COUNT = 64


def _set_estimator_parameters(estimator: Any, model_name: str, **parameters: Any) -> None:
    """Set each parameter that is not None. Raise InvalidInputError if the estimator does not have it."""
    for name, value in parameters.items():
        if value is None:
            continue
        if name not in estimator.get_params():
            raise InvalidInputError(f"The {model_name} model has no {format_parameter(name)}. Omit that option.")
        selects_single_layer = name == "n_units" and value == 0 and model_name == "outer-product"
        estimator.set_params(**{name: None if selects_single_layer else value})


def _hold_out_segments(images: Any, fraction: float, patch_size: int, clip_length: int) -> tuple[Any, Any]:
    """Split the images into training and held-out ones. A segment of a video goes to one side whole."""
    from striate.evaluation.image_selection import hold_out_images
    from striate.images.clips import find_clips
    from striate.images.datasets import select_images_at

    segments = find_clips(images, images.color, clip_length).segments
    first_images = select_images_at(images, [segment[0] for segment in segments])
    first_frames = set(getattr(hold_out_images(first_images, fraction, patch_size)[1], "frames", ()))
    held_out = {index for segment in segments if images.frames[segment[0]] in first_frames for index in segment}
    training = [index for index in range(len(images)) if index not in held_out]
    return select_images_at(images, training), select_images_at(images, sorted(held_out))


def _write_report(model: Any, images: Any, path: Path) -> None:
    from striate.evaluation.study import study_model
    from striate.report.model import model_page
    from striate.runtime.threads import limit_threads

    with limit_threads(model.estimator_.n_jobs):
        model_page(study_model(model, images)).save(path)


def fit(
    *paths: Path,
    model: Annotated[str, Parameter(help=f"One of {', '.join(MODELS)}.")] = "outer-product",
    preset: Literal["default", "quick", "paper"] = "default",
    patch_size: int | None = None,
    color: bool = False,
    frames: int = 1,
    frame_views: int = 1,
    bases: int | None = None,
    units: int | None = None,
    sparsity: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    log: bool = False,
    contrast: Annotated[bool | None, Parameter(negative="--no-contrast")] = None,
    whitener_from: Path | None = None,
    holdout: float = 0.1,
    augment: int | None = None,
    variable: str | None = None,
    axes: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    out: Path = Path("run"),
) -> None:
    """Fit a model to images, and write model.npz and report.html.

    Parameters
    ----------
    paths
        Image files, videos and directories. The default is the built-in photographs.
    preset
        The best known settings, settings that train in seconds, or the published settings.
    patch_size
        The side of a patch, in pixels.
    color
        Learn from RGB patches. The preset's patches are then smaller.
    frames
        Learn from patches of this many consecutive frames of videos, stacks or numbered image files. The preset's
        patches are then smaller. Video files require the video extra.
    frame_views
        Train the outer-product model on this many successive frames of each patch, instead of shifted copies.
    bases
        The number of first-layer bases.
    units
        The number of second-layer units. 0 fits only the first layer of the outer-product model.
    sparsity
        The weight of the penalty on the responses.
    steps
        The total number of training steps.
    batch_size
        The number of patches in a step.
    seed
        The same seed gives the same model. The default is 0.
    jobs
        The number of threads. The default is every usable CPU, up to OMP_NUM_THREADS.
    device
        A PyTorch device, such as cuda. Requires the torch extra.
    scheduler
        The address of a Dask scheduler: tls://HOST:PORT, or tcp://127.0.0.1:PORT. Requires the dask extra.
    log
        Take the logarithm of each image, as is usual for van Hateren's images.
    contrast
        Normalise the contrast of each patch. The default is to do so except for generative models.
    whitener_from
        Reuse the whitener and patch shape of this model file or pretrained model, so that the two models'
        likelihoods are comparable.
    holdout
        The fraction of the images to keep out of training, for the report to measure on. It is rounded down, to at
        most 60 images. 0 trains on every image. Of the built-in photographs, the default model holds out the five
        that show man-made scenes.
    augment
        Also train on this many half-size, rotated copies of each image. The default is 0, or 64 for the default
        model of the built-in photographs.
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays in .npy, .npz and .mat files, such as ZYX or YXC.
    resume
        Continue from the checkpoint in the output directory. For a finished run, only write a missing report.
    overwrite
        Replace an earlier run in the output directory. With --resume, do so only if its images or settings differ.
    out
        The output directory.
    """
    from striate._validation import check_count
    from striate.cli.inputs import read_input_images
    from striate.cli.models import fit_with_progress, load_image_model
    from striate.cli.output_directory import open_training_run
    from striate.cli.progress import print_status
    from striate.images.augmentation import augment_images, split_sample_images
    from striate.models.image_model import ImageModel
    from striate.training.connection import connect_to_scheduler

    image_model = ImageModel.preset(model, preset, color, frames).set_params(log=log, frame_views=frame_views)
    _set_estimator_parameters(
        image_model.estimator,
        model,
        n_bases=bases,
        n_units=units,
        sparsity=sparsity,
        n_steps=steps,
        batch_size=batch_size,
        device=device,
        random_state=seed,
        n_jobs=jobs,
    )
    if whitener_from is not None:
        whitener_source = load_image_model(whitener_from)
        image_model.set_params(
            whitener=whitener_source.whitener_,
            patch_size=whitener_source.patch_size,
            color=color or whitener_source.color,
            n_frames=whitener_source.n_frames if frames == 1 else frames,
        )
    overrides = {"patch_size": patch_size, "contrast": contrast}
    image_model.set_params(**{name: value for name, value in overrides.items() if value is not None})

    clip_length = image_model.n_frames + check_count("frame_views", frame_views) - 1
    images = read_input_images(
        paths, variable, axes, default_to_samples=True, color=image_model.color, videos=clip_length > 1
    )
    training_images, held_out_images = _hold_out_segments(images, holdout, image_model.patch_size, clip_length)
    is_built_in_default = not paths and (model, preset) == ("outer-product", "default") and not image_model.color
    if is_built_in_default and holdout and not held_out_images:
        training_images, held_out_images = split_sample_images()
    default_copy_count = _BUILT_IN_COPY_COUNT if is_built_in_default else 0
    n_copies = check_count("augment", default_copy_count if augment is None else augment, minimum=0)
    n_originals = len(training_images)
    if n_copies and clip_length > 1:
        raise InvalidInputError("--augment applies to still images only; omit it, or omit --frames and --frame-views.")
    if n_copies:
        training_images = augment_images(training_images, n_copies, image_model.color)

    model_path = out / "model.npz"
    report_path = out / "report.html"
    checkpoint = out / "checkpoint.npz"

    def train_model(resume_checkpoint: bool) -> ImageModel:
        with connect_to_scheduler(scheduler) as client:
            fit_with_progress(model, image_model, training_images, checkpoint, resume_checkpoint, client=client)
        noun = "frames" if clip_length > 1 else "images"
        held_out_note = f", and held out {len(held_out_images)} for the report" if held_out_images else ""
        if n_copies:
            noun += f" with {n_copies} copies of each"
        n_used = n_originals if n_copies else image_model.n_images_
        print_status(f"Learned from {n_used} of {len(images)} {noun}{held_out_note}.")
        return image_model

    outputs = [model_path, report_path]
    with open_training_run(out, outputs, [checkpoint], resume=resume, overwrite=overwrite, inputs=paths) as run:
        fitted = run.fit_model(
            model_path, checkpoint, train_model, lambda saved: image_model.is_same_run(saved, training_images)
        )
        if not (run.had_finished and report_path.exists()):
            print_status("Measuring the model for its report.")
            fitted.estimator_.set_params(n_jobs=jobs)
            _write_report(fitted, held_out_images or images, report_path)
    print(*outputs, sep="\n")
