"""Timing, and the fitted models that several benchmarks use."""

import multiprocessing
import time
from collections.abc import Callable
from itertools import count, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

import striate
from striate.images.patches import PatchSampler
from striate.models.image_source import ImageSource
from striate.reproductions.protocol import split_held_out
from striate.runtime.buffers import BufferPool, reuse_buffers
from striate.runtime.threads import limit_threads, parallel_map, resolve_thread_count
from striate.training import Schedule, take_step

THREAD_COUNT = resolve_thread_count(None)
MODEL_CACHE_DIRECTORY = Path("build/benchmarks")
"""The cache of fitted models. Delete it after a change to training."""


def time_call(function: Callable[[], Any], repeats: int = 7, warm: bool = True) -> tuple[float, Any]:
    """Return the median time of a call in seconds, and its result. With `warm`, one untimed call comes first."""
    time.sleep(0.3)  # Threads of the previous measurement may still be busy-waiting.
    result = function() if warm else None
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def print_comparison(label: str, seconds: float, baseline: str, baseline_seconds: float, note: str = "") -> None:
    """Print both times and their ratio on one line."""
    times = f"{1e3 * seconds:.5g} ms; {baseline} {1e3 * baseline_seconds:.5g} ms"
    print(f"{label}: {times}; speed-up {baseline_seconds / seconds:.1f}. {note}", flush=True)


def measure_step_times(model: Any, images: Any, **options: Any) -> dict[str, list[float]]:
    """Fit `model` and return the duration in seconds of each step after the first, by stage."""
    timestamps: list[tuple[str, float]] = []
    model.fit(images, callback=lambda progress: timestamps.append((progress.stage, time.perf_counter())), **options)
    times: dict[str, list[float]] = {}
    for (_, start), (stage, end) in pairwise(timestamps):
        times.setdefault(stage, []).append(end - start)
    return times


def create_step_runner(model: Any, images: Any, n_steps: int) -> Callable[[int], None]:
    """Return a function that trains `model` for a number of steps, from the middle of a schedule of `n_steps`."""
    sampler = PatchSampler(images, model.patch_size, mapper=parallel_map, allow_deferral=True)
    source = ImageSource(sampler, model.whitener_, model.contrast_)
    schedule = Schedule(model.estimator_.build_stages(source.n_features), n_steps, seed=0)
    state = model.estimator_.get_state(np.float32)
    step_indices = count(n_steps // 2)
    buffer_pool = BufferPool()  # As in a fit, one pool serves every step.

    def run_steps(step_count: int) -> None:
        nonlocal state
        with reuse_buffers(buffer_pool), limit_threads():
            for index in islice(step_indices, step_count):
                state, _ = take_step(state, source, schedule[index])

    return run_steps


def read_peak_megabytes(process: int | str = "self") -> float:
    """Return the peak resident memory of a Linux process. `ru_maxrss` would include its parent's."""
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _run_with_peak_memory(function: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    return function(*arguments) | {"MB": read_peak_megabytes()}


def run_in_new_process(function: Callable[..., dict[str, float]], *arguments: Any) -> str:
    """Run `function` in a new process, and format its measurements and the peak memory."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return ", ".join(
            f"{value:.0f} {unit}" for unit, value in pool.apply(_run_with_peak_memory, (function, *arguments)).items()
        )


def fit_cached(name: str, model: Any, directory: Path) -> Any:
    """Return `model` fitted to five in six of the images in `directory`, from the cache if it is there."""
    path = MODEL_CACHE_DIRECTORY / f"{directory.name}-{name}.npz"
    if not path.exists():
        striate.save(model.fit(split_held_out(directory)[0]), path)
    return striate.load(path)


def fit_default_model(name: str, directory: Path, seed: int = 0) -> Any:
    """Return a model's default preset, fitted and cached."""
    return fit_cached(
        f"{name}-{seed}", striate.ImageModel.preset(name).set_params(estimator__random_state=seed), directory
    )


def sample_held_out_patches(model: Any, directory: Path, n: int) -> np.ndarray:
    """Sample patches from the images that the cached models were not trained on."""
    return striate.sample_patches(split_held_out(directory)[1], model.patch_size, n, random_state=0)


def fit_paper_size_model(data: Path, estimator: Any, name: str) -> Any:
    """Return `estimator` fitted to Kyoto patches with the paper's 265 dimensions."""
    model = striate.ImageModel(estimator.set_params(random_state=0), 20, striate.Whitener(n_components=265))
    return fit_cached(name, model, data / "kyoto")
