"""python -m benchmarks DATA [NAME ...]: run the named benchmarks, or all of them."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path

BENCHMARK_NAMES = (
    "inference",
    "fit",
    "gabors",
    "sparse_coding",
    "hierarchies",
    "denoising_speed",
    "texture",
    "streaming",
    "sizes",
    "cluster",
    "functions",
    "report",
    "denoising",
    "denoising_baselines",
    "inpainting",
    "likelihood",
    "quality",
    "stability",
    "surround",
    "claims",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the directory that contains the data sets listed in docs/benchmarks.md")
parser.add_argument("names", nargs="*", metavar="NAME", choices=BENCHMARK_NAMES, help=", ".join(BENCHMARK_NAMES))
arguments = parser.parse_args()

# These restrict OpenBLAS to the kernels of an older processor. They must be unset before NumPy is imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
print(f"{os.process_cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in arguments.names or BENCHMARK_NAMES:
    print(f"\n## {name}", flush=True)
    import_module(f"benchmarks.{name}").main(arguments.data)
