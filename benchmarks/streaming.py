"""Fits that stream from disk: 4,000 images of van Hateren's size, and videos of growing length.

The images are hard links to 40 generated files, so they are read from the page cache, not from the disk.
"""

import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

import striate
from benchmarks.common import create_step_runner, run_in_new_process, time_call

IMAGE_COUNT = 4000
DISTINCT_IMAGE_COUNT = 40
FRAME_COUNTS = (300, 3000)


def write_images(crops: np.ndarray, directory: Path, suffix: str) -> list[Path]:
    """Write mosaics of 1024×1536 pixels, made of `crops` of 128×128."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    files = [directory / f"{index:04}{suffix}" for index in range(IMAGE_COUNT)]
    for path in files[:DISTINCT_IMAGE_COUNT]:
        mosaic = crops[rng.integers(len(crops), size=(8, 12))].swapaxes(1, 2).reshape(1024, 1536)
        if suffix == ".iml":
            path.write_bytes((60_000 * mosaic).astype(">u2").tobytes())
        else:
            Image.fromarray(np.uint8(255 * mosaic)).convert("RGB").save(path, compress_level=1)
    for index, path in enumerate(files[DISTINCT_IMAGE_COUNT:]):
        path.hardlink_to(files[index % DISTINCT_IMAGE_COUNT])
    return files


def write_video(scene: np.ndarray, path: Path, frame_count: int) -> None:
    """Write a 320×240 pan across `scene`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "ultrafast", "g": "60"})
        stream.cctx.width = 320
        stream.cctx.height = 240
        for index in range(frame_count):
            pixels = np.roll(scene, (index // 3, index), axis=(0, 1))[:240, :320]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode())


def measure_startup(directory: Path) -> dict[str, float]:
    """Time the default fit until its first step has ended."""

    def interrupt_fit(progress: Any) -> None:
        raise KeyboardInterrupt

    model = striate.ImageModel.preset()
    start = time.perf_counter()
    cpu_start = time.process_time()
    with suppress(KeyboardInterrupt):
        model.fit(directory, callback=interrupt_fit)
    return {"s to the first step": time.perf_counter() - start, "CPU s": time.process_time() - cpu_start}


def measure_video_fit(path: Path) -> dict[str, float]:
    model = striate.ImageModel.preset("sparse-coding", "quick", n_frames=4)
    start = time.perf_counter()
    model.fit(path)
    return {"s": time.perf_counter() - start}


def compare_step_times(files: list[Path]) -> None:
    """Time joint steps that stream from all files, interleaved with steps on forty images in memory."""
    model = striate.ImageModel(striate.OuterProduct(n_steps=25), 20, striate.Whitener(n_components=265)).fit(files[:40])
    runners = [create_step_runner(model, subset, 520) for subset in (files, files[:40])]
    times = [[time_call(partial(run_steps, 20), 1, warm=False)[0] for run_steps in runners] for _ in range(9)]
    disk_ms, memory_ms = 1e3 * np.median(times, axis=0) / 20
    print(f"a step from disk: {disk_ms:.0f} ms; from memory {memory_ms:.0f} ms; ratio {disk_ms / memory_ms:.2f}")


def main(data: Path) -> None:
    crops = np.array([image[:128, :128] for image in striate.read_images(data / "train400")])
    with tempfile.TemporaryDirectory() as directory:
        for suffix in (".png", ".jpg", ".iml"):
            files = write_images(crops, Path(directory, suffix[1:]), suffix)
            print(f"{len(files)} {suffix} files: {run_in_new_process(measure_startup, files[0].parent)}", flush=True)
        compare_step_times(files)
        scene = np.uint8(255 * striate.sample_images(color=True)[0])
        for frame_count in FRAME_COUNTS:
            path = Path(directory, f"{frame_count}.mp4")
            write_video(scene, path, frame_count)
            print(f"{frame_count} frames: {run_in_new_process(measure_video_fit, path)}", flush=True)
