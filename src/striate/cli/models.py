"""Loading and fitting models for the commands."""

from pathlib import Path
from typing import Any

from striate.exceptions import InvalidInputError, format_parameter


def fit_with_progress(
    title: str, model: Any, images: Any, checkpoint: Path | None = None, resume: bool = False, **options: Any
) -> Any:
    """Call `model.fit(images, ...)` with a progress bar, and return the model."""
    from striate.training.progress_bar import show_training_progress

    with show_training_progress(title, log=True) as report_step:
        return model.fit(images, callback=report_step, checkpoint=checkpoint, resume=resume, **options)


def load_image_model(path: Path, jobs: int | None = None, device: str | None = None) -> Any:
    """Load the image model in `path`, or the pretrained one of that name, to run on `jobs` threads and `device`."""
    from striate.models.image_model import check_image_model
    from striate.persistence.pretrained import resolve_model_path
    from striate.persistence.storage import load

    model = check_image_model(load(resolve_model_path(path)), str(path))
    model.estimator_.set_params(n_jobs=jobs)
    if device is not None:
        if "device" not in model.estimator_.get_params():
            raise InvalidInputError(f"The model in {path} runs only on the CPU. Omit {format_parameter('device')}.")
        model.estimator_.set_params(device=device)
    return model
