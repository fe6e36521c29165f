"""`striate report`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from striate.cli.pages import Extras, print_image_selection
from striate.exceptions import InvalidInputError


def _parse_region(text: str) -> list[int]:
    parts = text.split(",")
    if len(parts) != 4 or not all(part.strip().isdecimal() for part in parts):
        raise InvalidInputError(f"--region must be x,y,width,height in pixels, such as 0,40,120,80, got {text!r}.")
    return [int(part) for part in parts]


def report(
    model: Path,
    *paths: Path,
    out: Path = Path("report.html"),
    baselines: bool = False,
    photograph: Path | None = None,
    region: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    pixels_per_degree: float = 12,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    extras: Extras = Extras(),
) -> None:
    """Measure a saved model and write its report.

    Parameters
    ----------
    model
        A model file written by `striate fit`, or a pretrained model: outer-product, hsbl or sparse-coding.
    paths
        Image files, videos and directories that supply natural patches. The model's training images are left out,
        unless there are no others. The default is the built-in photographs, or none for a space-time model.
    out
        The HTML file.
    baselines
        Fit ICA and sparse coding to the images, and show them beside the model. This takes minutes.
    photograph
        The image for region separation. The default is the first that is large enough.
    region
        One region of that image, as x,y,width,height. Give two or more; the default is its four quarters.
    pixels_per_degree
        The scale assumed for comparisons in visual angle.
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    jobs
        Number of threads. The default is all cores.
    """
    from striate._validation import check_positive
    from striate.cli.inputs import read_input_images
    from striate.cli.models import fit_with_progress, load_image_model
    from striate.evaluation.baselines import fit_baselines
    from striate.evaluation.regions import check_regions
    from striate.evaluation.study import study_model
    from striate.images.datasets import read_image
    from striate.report.model import model_page

    inputs = [model, *paths, *filter(None, [photograph])]
    with extras.lock_outputs(out, inputs):
        scale = check_positive("pixels_per_degree", pixels_per_degree)
        fitted = load_image_model(model, jobs)
        has_frames = fitted.n_frames > 1
        images: Any = None
        if paths or baselines or region or not has_frames:
            images = read_input_images(
                paths, variable, axes, default_to_samples=True, color=fitted.color, videos=has_frames
            )
        region_image = None if photograph is None else read_image(photograph, variable)
        regions = None
        if region:
            shape = (images[0] if region_image is None else region_image).shape
            regions = check_regions([_parse_region(text) for text in region], shape, fitted.patch_size)
        study = study_model(
            fitted,
            images,
            baselines=fit_baselines(fitted, images, fit_with_progress) if baselines else {},
            photograph=region_image,
            regions=regions,
            pixels_per_degree=scale,
        )
        extras.write_outputs(model_page(study), out, inputs, jobs)
    print_image_selection(study.images)
