"""`striate measure`, and the loading of filters and functions, which `striate compare` shares."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any, Literal

from striate.cli.pages import Extras
from striate.exceptions import InvalidInputError, MissingPathError


def split_function_source(source: Path) -> tuple[str, str] | None:
    """Split `file.py:name` or `package.module:name` at the colon. Return None if `source` is a plain path."""
    location, _, name = str(source).rpartition(":")
    is_function = location and name.isidentifier() and not source.exists()
    return (location, name) if is_function else None


def get_source_path(source: Path) -> Path:
    """Return the file that `source` names, so that no output replaces it."""
    parts = split_function_source(source)
    return Path(parts[0]) if parts else source


def _load_namespace(location: str) -> dict[str, Any]:
    """Run a Python file or import a module. As with `python`, modules beside the file can be imported."""
    is_file = location.endswith(".py")
    if is_file and not Path(location).is_file():
        raise MissingPathError(f"{location} does not exist; check the path.")
    if not is_file and not all(part.isidentifier() for part in location.split(".")):
        raise InvalidInputError(f"A function must be given as FILE.py:NAME or MODULE:NAME, got {location!r}.")
    sys.path.insert(0, str(Path(location).resolve().parent if is_file else Path.cwd()))
    if is_file:
        return runpy.run_path(location, run_name=Path(location).stem)
    try:
        return vars(importlib.import_module(location))
    except ModuleNotFoundError as error:
        raise InvalidInputError(f"{location} cannot be imported ({error}); check its name.") from error


def load_response_model(
    source: Path,
    size: int | None,
    rectify: str,
    amplitude: float = 1,
    variable: str | None = None,
    axes: str | None = None,
    color: bool = False,
    n_frames: int = 1,
) -> Any:
    """Return the `ResponseModel` of a function in a Python file or module, or of a file of filters."""
    from striate.evaluation.response_model import ResponseModel
    from striate.io.filter_axes import CANONICAL_AXES
    from striate.io.filters import read_filters

    parts = split_function_source(source)
    if parts is None:
        if source.suffix == ".py":
            raise InvalidInputError(f"{source} does not name a function; give it as {source}:NAME.")
        filters = read_filters(source, variable, axes)
        return ResponseModel.from_filters(
            filters, source.name, rectify, axes=CANONICAL_AXES if filters.ndim > 3 else None
        )
    location, name = parts
    respond = _load_namespace(location).get(name)
    if isinstance(respond, ResponseModel):
        return respond
    if not callable(respond):
        raise InvalidInputError(f"{location} defines no function named {name!r}; check the name.")
    if size is None:
        raise InvalidInputError(f"{source} is a function, so --size must give the side of its patches in pixels.")
    return ResponseModel(respond, size, rectify, amplitude, source.name, color=color, n_frames=n_frames)


def measure(
    filters: Path,
    *,
    out: Path = Path("filters.html"),
    size: int | None = None,
    color: bool = False,
    frames: int = 1,
    rectify: Literal["half", "abs"] = "half",
    amplitude: float = 1,
    pixels_per_degree: float = 12,
    variable: str | None = None,
    axes: str | None = None,
    extras: Extras = Extras(),
) -> None:
    """Measure any stack of filters, or any function of patches, against macaque V1.

    Parameters
    ----------
    filters
        A stack of square filters in .npy or .npz, of shape (n, k, k) or in colour (n, 3, k, k), (n, k, k, 3) or
        (k, k, 3, n); in .mat, (k, k, n) or (k, k, 3, n). Or a Python function from (n, k, k) patches to
        (n, n_units) responses, as FILE.py:NAME or MODULE:NAME. That code is run.
    out
        The HTML file.
    size
        The side of a function's patches, in pixels.
    color
        The function takes RGB patches, with the channels last.
    frames
        The function takes patches of this many frames, on the second axis.
    rectify
        How to convert signed responses to rates.
    amplitude
        The amplitude of a full-contrast grating, in the units of a function's input.
    pixels_per_degree
        The scale assumed for comparisons in visual angle.
    variable
        The array to read from a .mat or .npz file.
    axes
        The order of the filters' axes, from N (filters), T (frames), Y, X and C (colour), such as NTYX. Filters of
        shape (n, 3, 3, 3) are read as NCYX unless this is NYXC.
    """
    from striate.evaluation.study import study_model
    from striate.report.model import model_page

    inputs = [get_source_path(filters)]
    with extras.lock_outputs(out, inputs):
        model = load_response_model(filters, size, rectify, amplitude, variable, axes, color, frames)
        extras.write_outputs(model_page(study_model(model, pixels_per_degree=pixels_per_degree)), out, inputs)
