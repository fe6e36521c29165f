"""Behaviour that all commands share: exit codes, argument handling and output encoding."""

import io
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from striate._validation import check_count
from striate.cli import app, main
from striate.exceptions import InvalidInputError, MissingPathError, format_parameter
from striate.version import __version__


@pytest.fixture
def register_command():
    """Register a function as the command `striate trial`."""
    yield lambda function: app.command(function, name="trial")
    del app["trial"]


@pytest.mark.parametrize(
    ("error", "exit_code", "expected"),
    [
        (InvalidInputError("first\nsecond"), 2, "striate: error: first second"),
        (MissingPathError("a.png does not exist."), 2, "striate: error: a.png does not exist."),
        (MemoryError(), 2, "striate: error: Out of memory; use smaller inputs or sizes."),
        (KeyboardInterrupt(), 130, "striate: stopped: interrupted"),
    ],
)
def test_expected_errors_print_one_line(error, exit_code, expected, register_command, capsys):
    @register_command
    def raise_error():
        raise error

    assert main(["trial"]) == exit_code
    assert capsys.readouterr().err.splitlines() == [expected]


@pytest.mark.parametrize("error_type", [ValueError, OSError, FileNotFoundError, FloatingPointError, KeyError])
def test_internal_errors_exit_1_with_traceback(error_type, register_command, capsys):
    @register_command
    def raise_error():
        raise error_type("internal")

    assert main(["trial"]) == 1
    output = capsys.readouterr().err
    assert "Traceback" in output
    assert error_type.__name__ in output


def test_returned_integer_is_the_exit_code(register_command):
    register_command(lambda: 2)
    assert main(["trial"]) == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("fit --units 0.4", "--units must be an integer, got 0.4."),
        ("fit --steps=25e-1", "--steps must be an integer, got 25e-1."),
        ("fit --steps inf", "--steps must be an integer, got inf."),
        ("texture fit classes --seed 1.5", "--seed must be an integer, got 1.5."),
        ("fit --steps many", "--steps"),
        ("fit --unknown", "--unknown"),
        ("unknown", "unknown"),
    ],
)
def test_usage_errors_exit_2(arguments, expected, capsys):
    assert main(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert expected in line


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "Usage: striate"),
        ("--help", "Usage: striate"),
        ("fit -h", "--patch-size"),
        ("fit photos --steps 3 --help", "--patch-size"),
        ("texture", "predict"),
        ("texture predict --help", "--out"),
        ("--version", __version__),
    ],
)
def test_help_and_version_exit_0(arguments, expected, capsys):
    assert main(arguments.split()) == 0
    assert expected in capsys.readouterr().out


def test_integers_accept_exponent_notation():
    assert app.parse_args(["fit", "--steps", "1e3"])[1].arguments["steps"] == 1000


def test_paths_expand_the_home_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in ("m.npz", "a", "~draft.png"):
        Path(name).touch()
    arguments = app.parse_args(["report", "~/m.npz", "~/a", "~draft.png", "--csv=~/tables"])[1].arguments
    assert arguments["model"] == tmp_path / "m.npz"
    assert arguments["paths"] == (tmp_path / "a", Path("~draft.png"))
    assert arguments["extras"].csv == tmp_path / "tables"


def test_messages_name_flags_only_on_the_command_line(register_command, capsys):
    @register_command
    def check_steps(*, steps: int = 0, patch_size: int = 8, overwrite: bool = False):
        print(format_parameter("overwrite", True), format_parameter("patch_size", 8), format_parameter("n_jobs"))
        check_count("n_steps", steps)

    assert main(["trial"]) == 2
    assert capsys.readouterr() == (
        "--overwrite --patch-size 8 n_jobs\n",
        "striate: error: --steps must be an integer >= 1, got 0.\n",
    )
    assert format_parameter("overwrite", True) == "overwrite=True"


@pytest.mark.filterwarnings("default")
def test_warnings_print_one_line(register_command, capsys):
    register_command(lambda: warnings.warn("tolerance missed", stacklevel=1))
    assert main(["trial"]) == 0
    assert capsys.readouterr().err == "striate: warning: tolerance missed\n"


def test_unencodable_output_is_escaped(register_command, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", newline="\n")
    monkeypatch.setattr(sys, "stdout", stream)
    register_command(lambda: print("caf\xe9 \udce9.png"))
    assert main(["trial"]) == 0
    assert stream.buffer.getvalue() == b"caf\\xe9 \\udce9.png\n"
    assert stream.errors == "strict"


def test_closed_standard_output_gives_no_traceback():
    code = """
from striate.cli import app, main
app.command(lambda: print("result"), name="trial")
raise SystemExit(main(["trial"]))"""
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([sys.executable, "-c", code], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, b"")
