"""The accuracy of BM3D and of the generative priors, on the noisy images of the `denoising` benchmark."""

import json
from pathlib import Path

import striate
from benchmarks.common import MODEL_CACHE_DIRECTORY, fit_cached
from benchmarks.denoising import SIGMAS, denoise_with_bm3d, score_method

PRIORS = {
    "scale mixture": striate.ScaleMixture(n_steps=50),
    "sparse coding": striate.SparseCoding(128, n_steps=600),
    "MRF": striate.SpikeSlabMRF(noise_variance=0.01),
    "HSBL": striate.HSBL(n_units=16),
}


def measure_bm3d(data: Path) -> None:
    """BM3D takes most of an hour over both grey sets, so its scores are cached."""
    for name in ("bsd68", "set12"):
        for sigma in SIGMAS:
            path = MODEL_CACHE_DIRECTORY / f"bm3d-{name}-{sigma}.json"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(score_method(denoise_with_bm3d, data / name, sigma)))
            print(f"{name}, σ={sigma}, BM3D: {json.loads(path.read_text()):.2f}", flush=True)


def measure_priors(data: Path) -> None:
    for name, estimator in PRIORS.items():
        model = striate.ImageModel(estimator.set_params(random_state=0), 8, striate.Whitener(n_components=63))
        model = fit_cached(f"prior {name}", model, data / "train400")
        score = score_method(lambda noisy, sigma, model=model: striate.denoise(noisy, sigma, model), data / "set12", 25)
        print(f"set12, σ=25, {name} as the prior: {score:.2f}", flush=True)


def main(data: Path) -> None:
    measure_bm3d(data)
    measure_priors(data)
