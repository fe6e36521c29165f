"""The time of a joint step of the outer-product model: in one thread, and on one and two single-thread Dask workers."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import numpy as np
from distributed import Client, LocalCluster

import striate
from benchmarks.common import measure_step_times


def compare_clients(
    images: Path, clients: dict[str, Client | None], patch_size: int, whitener: Any, n_bases: int, steps: Sequence[int]
) -> None:
    """Print the time of a step on each client. `steps` has the number of timed steps for each batch size."""
    whitener = striate.ImageModel(striate.SparseCoding(8, n_steps=1), patch_size, whitener).fit(images).whitener_
    for batch_size, step_count in zip((1000, 8000, 32_000), steps, strict=True):
        estimator = striate.OuterProduct(
            n_bases,
            n_bases // 10,
            schedule="joint-from-random",
            batch_size=batch_size,
            n_steps=step_count + 1,
            random_state=0,
            n_jobs=1,
        )
        model = striate.ImageModel(estimator, patch_size, whitener)
        times = {
            name: 1e3 * np.median(measure_step_times(model, images, client=client)["joint"])
            for name, client in clients.items()
        }
        print(
            f"{patch_size}×{patch_size}, {n_bases} bases, batch {batch_size}: "
            + "; ".join(f"{milliseconds:.0f} ms {name}" for name, milliseconds in times.items())
            + f"; speed-up {times['on one worker'] / times['on two workers']:.2f}",
            flush=True,
        )


def main(data: Path) -> None:
    with ExitStack() as stack:
        # Dask's nanny sets OMP_NUM_THREADS=1 in this process, which would limit the benchmarks that follow.
        stack.enter_context(mock.patch.dict(os.environ))
        # The setting that docs/scale.md recommends.
        stack.enter_context(dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}))
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        clients = {
            name: stack.enter_context(Client(stack.enter_context(LocalCluster(n_workers=count, **settings))))
            for name, count in (("on one worker", 1), ("on two workers", 2))
        }
        images = data / "kyoto"
        compare_clients(
            images, {"in process": None, **clients}, 20, striate.Whitener(n_components=265), 1000, (9, 5, 2)
        )
        compare_clients(images, clients, 32, None, 4000, (3, 3, 3))
