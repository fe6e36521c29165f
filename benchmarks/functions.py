"""The time of each public function and command: its first call in a new process, later calls, and ten times the input.

`python -m benchmarks.functions DATA PATTERN` times only the calls whose labels match a regular expression.
"""

import inspect
import re
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import striate
from benchmarks.common import run_in_new_process, time_call
from benchmarks.jobs import create_jobs
from striate.cli import app

_MAX_REPEATED_SECONDS = 1.0


def measure_job(data: Path, label: str) -> dict[str, float]:
    job = create_jobs(data.resolve())[label]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        start = time.perf_counter()
        call = job(1)
        call()
        first_seconds = time.perf_counter() - start
        repeat_seconds = time_call(call, 3 if first_seconds < _MAX_REPEATED_SECONDS else 1, warm=False)[0]
        scaled_seconds = time_call(job(10), 1, warm=False)[0]
    return {
        "ms at first, with set-up": 1e3 * first_seconds,
        "ms": 1e3 * repeat_seconds,
        "ms at ten times": 1e3 * scaled_seconds,
    }


def list_untimed_names(labels: list[str]) -> list[str]:
    """Return the public functions and the commands that no label names."""
    functions = [name for name in striate.__all__ if inspect.isfunction(getattr(striate, name))]
    commands = [f"striate {name}" for name in app if not name.startswith("-")]
    text = "\n".join(labels)
    return [name for name in functions + commands if not re.search(rf"\b{name}\b", text)]


def main(data: Path, pattern: str = "") -> None:
    labels = list(create_jobs(data))
    if untimed_names := list_untimed_names(labels):
        print(f"Not timed: {', '.join(untimed_names)}")
    for label in filter(re.compile(pattern).search, labels):
        print(f"{label}: {run_in_new_process(measure_job, data, label)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
