"""Each probabilistic model's default preset on two data sets, with five seeds, scored on held-out images."""

from pathlib import Path

import numpy as np

import striate
from benchmarks.common import fit_default_model, sample_held_out_patches
from striate.evaluation.coding import study_coding
from striate.physiology.grouping import measure_grouping

MODEL_NAMES = ("scale-mixture", "hsbl", "density-components", "spike-slab-mrf", "covariance")


def measure_model(name: str, directory: Path, seed: int) -> dict[str, float]:
    model = fit_default_model(name, directory, seed)
    coding = study_coding(model, sample_held_out_patches(model, directory, 500))
    gabors = striate.fit_gabors(model.basis_images_)
    measurements = {"Gabor share": gabors.good.mean(), "dependence left": coding.dependence_left}
    if coding.likelihood:
        measurements["bits/dim"] = coding.likelihood.mean
    else:
        measurements["sparsity index"] = coding.sparsity.mean()
    if hasattr(model.estimator_, "pooling_"):
        measurements["units that group"] = measure_grouping(model.estimator_.pooling_, gabors).compute_fraction()
    return measurements


def main(data: Path) -> None:
    for directory in (data / "kyoto", data / "train400"):
        for name, n_seeds in {"ica": 1, **dict.fromkeys(MODEL_NAMES, 5)}.items():
            runs = [measure_model(name, directory, seed) for seed in range(n_seeds)]
            columns = {key: [run[key] for run in runs] for key in runs[0]}
            summary = "; ".join(
                f"{key} {np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
                for key, values in columns.items()
            )
            print(f"{directory.name}, {name}: {summary}", flush=True)
