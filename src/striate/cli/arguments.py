"""Argument handling that applies to every command."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from cyclopts import App, ArgumentCollection

from striate.exceptions import InvalidInputError

# The library parameters that a flag sets, where their names differ from the flag's.
_PARAMETER_NAMES = {
    "--bases": "n_bases",
    "--frames": "n_frames",
    "--jobs": "n_jobs",
    "--seed": "random_state",
    "--steps": "n_steps",
    "--units": "n_units",
}


def get_flag_names(app: App, arguments: Sequence[str]) -> dict[str, str]:
    """Map parameter names to the flags of the command that `arguments` select."""
    names, apps, _ = app.parse_commands(arguments)
    command = apps[-1]
    if command.default_command is None or {*app.help_flags, *app.version_flags} & set(names):
        return {}
    flags = {}
    for argument in command.assemble_argument_collection():
        if argument.name.startswith("--"):
            flags[argument.name.removeprefix("--").replace("-", "_")] = argument.name
    return flags | {name: flag for flag, name in _PARAMETER_NAMES.items() if flag in flags.values()}


def contains_type(hint: Any, expected: type) -> bool:
    """Return whether `hint` is `expected`, or a union or a container of it."""
    return hint is expected or any(contains_type(member, expected) for member in get_args(hint))


def _is_fractional(text: str) -> bool:
    with suppress(ValueError):  # Cyclopts reports text that is not a number.
        return not float(text).is_integer()
    return False


def normalize_tokens(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Expand `~` in paths and refuse fractions for integers, which Cyclopts would round. Runs before conversion."""
    for argument in arguments:
        if contains_type(argument.hint, Path):
            # Path.expanduser raises for a file name such as "~draft.png"; this function leaves it unchanged.
            argument.tokens[:] = [token.evolve(value=os.path.expanduser(token.value)) for token in argument.tokens]  # noqa: PTH111
        elif contains_type(argument.hint, int) and not contains_type(argument.hint, float):
            for token in argument.tokens:
                if _is_fractional(token.value):
                    raise InvalidInputError(f"{argument.name} must be an integer, got {token.value}.")
