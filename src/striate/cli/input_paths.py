"""Refusing a missing input before a command imports the numerical libraries, which takes most of a second."""

from pathlib import Path

from cyclopts import App, ArgumentCollection

from striate.cli.arguments import contains_type
from striate.cli.measure import split_function_source
from striate.exceptions import MissingPathError

OUTPUT_PARAMETERS = frozenset({"csv", "figures", "labels", "out", "plot", "target"})
"""The path parameters that need not exist. Every other one names an input."""
_MODEL_PARAMETERS = frozenset({"model", "models", "whitener_from"})
_FUNCTION_PARAMETERS = frozenset({"filters", "models"})


def _is_missing(path: Path) -> bool:
    """Unlike `Path.exists`, leave other errors, such as a denied permission, for the command to describe."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError)
    return False


def check_input_paths(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Raise MissingPathError for the first input that does not exist. Runs before conversion."""
    is_classifying = commands in (("texture", "predict"), ("texture", "segment"))
    for argument in arguments:
        name = argument.field_info.name
        if name in OUTPUT_PARAMETERS or not contains_type(argument.hint, Path):
            continue
        paths = [Path(token.value) for token in argument.tokens]
        if is_classifying and len(paths) > 1:
            continue  # The other files are labelled, and the missing ones are listed afterwards.
        for path in paths:
            if name in _FUNCTION_PARAMETERS and (parts := split_function_source(path)):
                if not parts[0].endswith(".py"):
                    continue
                path = Path(parts[0])
            if not _is_missing(path):
                continue
            if name not in _MODEL_PARAMETERS or is_classifying or path.suffix == ".py":
                raise MissingPathError(f"{path} does not exist; check the path.")
            from striate.persistence.pretrained import resolve_model_path

            resolve_model_path(path)
