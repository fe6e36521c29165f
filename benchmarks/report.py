"""The cost of a report, and how close its optimal stimuli come to those of a search over all dimensions."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import striate


def measure_call(label: str, function: Callable[[], Any]) -> Any:
    """Print the elapsed time and the CPU time of one call, and return its result."""
    start, cpu_start = time.perf_counter(), time.process_time()
    result = function()
    print(
        f"{label}: {time.perf_counter() - start:.1f} s, {time.process_time() - cpu_start:.1f} CPU-seconds", flush=True
    )
    return result


def main(data: Path) -> None:
    images = striate.read_images(data / "kyoto")[5::10]
    model = striate.load_pretrained("outer-product")
    striate.study_model(model, images)  # This compiles the kernels, or loads them from the cache.
    study = measure_call("measuring the outer-product model", lambda: striate.study_model(model, images))
    measure_call("drawing its page", striate.model_page(study).to_html)
    full = measure_call(
        "full search for optimal stimuli", lambda: striate.find_optimal_stimuli(model, full_search=True)
    )
    low, median = np.percentile(study.optimal_stimuli.responses / full.responses, [5, 50])
    print(f"the default search reaches a median {median:.0%} of that response, and {low:.0%} at the 5th percentile")
