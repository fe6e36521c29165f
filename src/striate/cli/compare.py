"""`striate compare`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from striate.cli.measure import get_source_path, load_response_model, split_function_source
from striate.cli.pages import Extras, print_image_selection
from striate.exceptions import InvalidInputError


def _is_model_file(path: Path) -> bool:
    """Return whether `path` should be loaded as a model. A damaged archive is, so that the error describes it."""
    import zipfile

    from striate.io.outputs import is_striate_output

    if split_function_source(path) or path.suffix.lower() in (".npy", ".mat", ".py"):
        return False
    return path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path) or is_striate_output(path)


def compare(
    *models: Path,
    images: Annotated[list[Path], Parameter(consume_multiple=True)],
    label: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    out: Path = Path("compare.html"),
    size: int | None = None,
    color: bool = False,
    frames: int = 1,
    rectify: Literal["half", "abs"] = "half",
    pixels_per_degree: float = 12,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    extras: Extras = Extras(),
) -> None:
    """Compare models on held-out images: likelihood, sparsity, tuning, V1 score and time.

    Parameters
    ----------
    models
        Model files written by `striate fit`, pretrained models (outer-product, hsbl or sparse-coding), or any
        filters or function that `striate measure` accepts.
    images
        Image files and directories. Images that a model was trained on are left out, unless there are no others.
        If a model has several frames, these must be videos.
    label
        The name of a model on the page. Give it once for each model, in their order. The default is the path.
    out
        The HTML file.
    size
        The side of a function's patches, in pixels.
    color
        Each function takes RGB patches, with the channels last.
    frames
        Each function takes patches of this many frames, on the second axis.
    rectify
        How to convert the signed responses of filters and functions to rates.
    pixels_per_degree
        The scale assumed for comparisons in visual angle.
    variable
        The array to read from images in .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    jobs
        Number of threads. The default is all cores.
    """
    from striate.cli.inputs import read_input_images
    from striate.cli.models import load_image_model
    from striate.evaluation.comparison import compare_models
    from striate.report.comparison import comparison_page

    if not models:
        raise InvalidInputError("No model was given; name at least one model file before --images.")
    if label and not len(set(label)) == len(label) == len(models):
        raise InvalidInputError(f"--label must give {len(models)} different names, one for each model, got {label}.")

    def load_model(path: Path) -> Any:
        return (
            load_image_model(path, jobs)
            if _is_model_file(path)
            else load_response_model(path, size, rectify, color=color, n_frames=frames)
        )

    inputs = [*map(get_source_path, models), *images]
    with extras.lock_outputs(out, inputs):
        loaded = {name: load_model(path) for name, path in zip(label or map(str, models), models, strict=True)}
        has_frames = any(model.n_frames > 1 for model in loaded.values())
        source = read_input_images(images, variable, axes, videos=has_frames)
        entries = compare_models(loaded, source, pixels_per_degree=pixels_per_degree)
        extras.write_outputs(comparison_page(entries), out, inputs, jobs)
    print_image_selection(next(iter(entries.values())).images)
