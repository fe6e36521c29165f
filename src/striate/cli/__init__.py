"""The `striate` command. Each command imports its dependencies when it runs, so that `--help` loads none of them."""

import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from striate.cli.arguments import get_flag_names, normalize_tokens
from striate.cli.compare import compare
from striate.cli.denoise import denoise
from striate.cli.denoise_fit import denoise_fit
from striate.cli.encode import encode
from striate.cli.export import export
from striate.cli.fit import fit
from striate.cli.input_paths import check_input_paths
from striate.cli.measure import measure
from striate.cli.progress import print_diagnostic
from striate.cli.reconstruct import reconstruct
from striate.cli.report import report
from striate.cli.reproduce import reproduce
from striate.cli.texture import texture
from striate.exceptions import InputError, use_flag_names
from striate.runtime.allocator import raise_malloc_thresholds, skip_final_collection
from striate.runtime.processes import allow_forking
from striate.version import __version__

EXIT_INTERNAL_ERROR = 1
EXIT_REFUSED_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

app = App(
    name="striate",
    help="Learn hierarchical models of natural images, and measure their units against V1.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    config=(normalize_tokens, check_input_paths),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: tuple[Any, ...] = (
    fit,
    report,
    compare,
    measure,
    encode,
    reconstruct,
    export,
    denoise,
    denoise_fit,
    reproduce,
)
for index, command in enumerate(_COMMANDS):
    app.command(command, sort_key=index)
app.command(texture)


@contextmanager
def _escape_unencodable_output() -> Iterator[None]:
    """Print a character that the terminal cannot encode as a backslash escape instead of raising."""
    with ExitStack() as stack:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stack.callback(stream.reconfigure, errors=stream.errors)
                stream.reconfigure(errors="backslashreplace")
        yield


def _run_command(arguments: Sequence[str]) -> int:
    """Run the command that `arguments` select. A command returns None, or its exit code."""
    for codec in ("imagecodecs", "tifffile"):  # These log remarks about valid files, and raise for invalid ones.
        logging.getLogger(codec).setLevel(logging.CRITICAL)
    with warnings.catch_warnings(), use_flag_names(get_flag_names(app, arguments)):
        warnings.showwarning = lambda message, *_, **__: print_diagnostic("warning", message)
        exit_code = app(arguments, print_error=False, exit_on_error=False)
    print(end="", flush=True)  # A closed pipe raises here rather than at interpreter exit.
    return exit_code or 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command and its arguments. By default they are read from `sys.argv`. Only in that case does the
        process belong to the command line, and only then does it tune its allocator or fork to draw figures.

    Returns
    -------
    int
        The exit code: 0 for success, 2 for refused input, 1 for any other error, 130 after Ctrl-C, and 141 if
        standard output was closed.
    """
    if arguments is None:
        raise_malloc_thresholds()
        skip_final_collection()
        allow_forking()
        arguments = sys.argv[1:]
    with _escape_unencodable_output():
        try:
            return _run_command(arguments)
        except (InputError, CycloptsError) as error:
            print_diagnostic("error", error)
            return EXIT_REFUSED_INPUT
        except MemoryError as error:
            print_diagnostic("error", f"Out of memory; use smaller inputs or sizes. {error}")
            return EXIT_REFUSED_INPUT
        except KeyboardInterrupt as interruption:
            print_diagnostic("stopped", " ".join(getattr(interruption, "__notes__", ["interrupted"])))
            return EXIT_INTERRUPTED
        except BrokenPipeError:  # The reader has exited, as `head` does. Discard the buffered output.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return EXIT_BROKEN_PIPE
        except Exception:
            traceback.print_exc()
            return EXIT_INTERNAL_ERROR
