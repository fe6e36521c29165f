"""Surround suppression and inhibitory features, which Qi & Hu attribute to the covariance model only.

Both models are measured without contrast normalisation, which would add suppression of its own. Their responses
are latent causes and not firing rates, so no spontaneous rate is subtracted.
"""

from pathlib import Path

import numpy as np

import striate
from benchmarks.common import fit_cached, fit_default_model
from striate.evaluation.controls import shuffle_pooling
from striate.evaluation.units import compute_eigenfeatures
from striate.physiology.stimuli import compute_energy_responses
from striate.physiology.tuning import Tuning


def probe_all_units(model: striate.ImageModel) -> dict[str, Tuning]:
    functions = {
        "model": model.transform,
        "shuffled": shuffle_pooling(model).transform,
        "energy": lambda patches: compute_energy_responses(model.draw_rows(model.preprocess(patches))),
    }
    return {
        name: striate.probe(respond, model.patch_size, rectify="half", subtract_baseline=False)
        for name, respond in functions.items()
    }


def main(data: Path) -> None:
    kyoto = data / "kyoto"
    unnormalized = striate.ImageModel.preset("outer-product").set_params(contrast=False)
    models = {
        "covariance": fit_default_model("covariance", kyoto),
        "outer product": fit_cached("no-contrast", unnormalized, kyoto),
    }
    for name, model in models.items():
        for variant, tuning in probe_all_units(model).items():
            suppression = tuning.suppression_index
            print(
                f"{name}, {variant}: suppression index {np.median(suppression):.2f} (median), above 0.2 in "
                f"{np.mean(suppression > 0.2):.0%}; masking by plain sum {np.median(tuning.masking_ratio_sum):.2f}; "
                f"phase minimum {tuning.phase_minimum:.2f}; {tuning.n_silent} silent"
            )
        inhibitory = compute_eigenfeatures(model, model.estimator_.pooling_).inhibitory
        print(f"{name}: {inhibitory.mean():.0%} of units have inhibitory features", flush=True)
