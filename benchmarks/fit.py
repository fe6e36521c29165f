"""Whole commands, start-up included: wall time and peak memory."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from PIL import Image

from benchmarks.common import read_peak_megabytes


def time_command(*arguments: str | Path, program: tuple[str, ...] = ("-m", "striate")) -> None:
    """Time one `striate` command."""
    start = time.perf_counter()
    peak_megabytes = 0.0
    with subprocess.Popen(
        [sys.executable, *program, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):  # The process has just exited.
                peak_megabytes = read_peak_megabytes(process.pid)
            time.sleep(0.01)
    label = " ".join(
        argument.name if isinstance(argument, Path) else argument for argument in (program[-1], *arguments)
    )
    summary = f"{time.perf_counter() - start:.2f} s, {peak_megabytes:.0f} MB"
    print(f"{label}: {f'failed with {process.returncode}' if process.returncode else summary}", flush=True)


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory)
        time_command(program=("-c", "import numpy"))
        time_command("--help")
        time_command("fit", "--preset", "quick", "--out", output_directory / "quick")
        time_command("fit", data / "kyoto", "--out", output_directory / "kyoto")
        time_command(
            "report", output_directory / "kyoto/model.npz", data / "kyoto", "--out", output_directory / "report.html"
        )
        time_command("export", output_directory / "kyoto/model.npz", "--out", output_directory / "model.mat")
        time_command(
            "measure",
            output_directory / "model.mat",
            "--variable",
            "basis_images",
            "--out",
            output_directory / "filters.html",
        )
        photograph = min((data / "bsd68").glob("*.png"))
        Image.open(photograph).crop((0, 0, 64, 64)).save(output_directory / "tiny.png")
        for image in (output_directory / "tiny.png", photograph):
            maps_path = output_directory / f"{image.stem}.npy"
            time_command("encode", output_directory / "kyoto/model.npz", image, "--out", maps_path)
        time_command(
            "compare",
            output_directory / "kyoto/model.npz",
            output_directory / "quick/model.npz",
            "--images",
            data / "set12",
            "--out",
            output_directory / "c.html",
        )
        time_command("texture", "fit", data / "kth_tips_grey", "--out", output_directory / "texture.npz")
        for images in (min((data / "set12").glob("*.png")), data / "kth_tips_grey"):
            time_command("texture", "predict", output_directory / "texture.npz", images)
