"""The default outer-product fit on two data sets, with three seeds. Diversity is measured on held-out images."""

from pathlib import Path

import numpy as np

import striate
from benchmarks.common import fit_default_model, sample_held_out_patches
from striate.evaluation.populations import score_model
from striate.evaluation.units import study_units
from striate.physiology.measures import PIXELS_PER_DEGREE


def measure_model(model: striate.ImageModel, directory: Path) -> dict[str, float]:
    units = study_units(model, sample_held_out_patches(model, directory, 10_000))
    bases = striate.measure_filters(model.basis_images_)
    B = model.estimator_.bases_
    nearest_cosines = np.abs(B @ B.T - np.eye(len(B))).max(axis=1)
    scores = {
        f"V1 score, {name}, {variant}": result.score
        for name, population in score_model(model, PIXELS_PER_DEGREE).items()
        for variant, result in vars(population).items()
    }
    return {
        "Gabor share": bases.gabors.good.mean(),
        "frequency bandwidth": bases.comparisons["frequency_bandwidth"].median,
        "orientation bandwidth": bases.comparisons["orientation_bandwidth"].median,
        "length in pixels": np.median(bases.gabors.length[bases.gabors.good]),
        "bases with a duplicate": np.count_nonzero(nearest_cosines > 0.99),
        "phase minimum": units.tuning.phase_minimum,
        "phase minimum, shuffled": units.shuffled.phase_minimum,
        "orthogonal response": units.tuning.orthogonal.mean(),
        "circular variance": units.comparisons["circular_variance"].median,
        **vars(units.diversity),
        **scores,
    }


def main(data: Path) -> None:
    for directory in (data / "kyoto", data / "train400"):
        runs = [measure_model(fit_default_model("outer-product", directory, seed), directory) for seed in range(3)]
        for name in runs[0]:
            values = [run[name] for run in runs]
            summary = f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
            print(f"{directory.name}, {name}: {summary}", flush=True)
