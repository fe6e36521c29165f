"""The time and memory of a step for several basis counts and patch sizes, with one unit per ten bases."""

from pathlib import Path

import numpy as np

import striate
from benchmarks.common import measure_step_times, run_in_new_process


def measure_size(directory: Path, size: int, n_bases: int) -> dict[str, float]:
    model = striate.ImageModel(striate.OuterProduct(n_bases, n_bases // 10, n_steps=50, random_state=0), size)
    times = measure_step_times(model, directory)
    return {"dimensions": model.whitener_.n_components_} | {
        f"ms ({stage})": 1e3 * np.median(times[stage]) for stage in ("bases", "joint")
    }


def main(data: Path) -> None:
    for size, n_bases in ((20, 1000), (20, 2000), (20, 4000), (32, 1000), (32, 4000)):
        print(
            f"{size}×{size}, {n_bases} bases: {run_in_new_process(measure_size, data / 'kyoto', size, n_bases)}",
            flush=True,
        )
