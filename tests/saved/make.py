"""python tests/saved/make.py DIRECTORY: add a tiny saved model, with its output, for each class that has none there.

Files that were part of a release are never rewritten. A new format version gets a new directory.
"""

import sys
from pathlib import Path

import numpy as np

import striate
from striate.denoising.initialization import PassSize, create_weights
from striate.models.registry import MODELS, get_model_class


def compute_output(model, inputs):
    if isinstance(model, striate.Denoiser):
        return striate.denoise(inputs[0], 0.5, model)
    return model.predict_proba(inputs) if isinstance(model, striate.TextureClassifier) else model.transform(inputs)


def build_tiny_models(rng):
    rows = rng.laplace(size=(400, 5))
    images = rng.laplace(size=(4, 12, 12)).cumsum(axis=1)
    for name in MODELS:
        model = get_model_class(name)(n_steps=12, random_state=0)
        small_sizes = {"n_bases": 7, "n_units": 3, "n_scales": 8, "n_classes": 2, "n_causes": 2}
        yield (
            model.set_params(**{key: small_sizes[key] for key in small_sizes if key in model.get_params()}).fit(rows),
            rows[:6],
        )
    yield striate.Whitener().fit(rows), rows[:6]
    image_model = striate.ImageModel(striate.OuterProduct(4, 2, n_steps=12, random_state=0), 3).fit(images)
    yield image_model, images[:, :3, :3]
    yield striate.TextureFeatures(image_model, 2).fit(images), images
    yield striate.TextureClassifier(image_model, 2, C=1).fit(images, ["é", "é", "b", "b"]), images
    denoiser = striate.Denoiser()
    weights = create_weights("grey", rng, [PassSize(2, 3, 2, 1), PassSize(4, 2, 3, 2), PassSize(2, 3, 2, 1)])
    denoiser.weights_ = {f"grey/{name}": array for name, array in weights.items()}
    yield denoiser, images[:1]


if __name__ == "__main__":
    for model, inputs in build_tiny_models(np.random.default_rng(0)):
        path = Path(sys.argv[1], f"{type(model).__name__}.npz")
        if not path.exists():
            striate.save(model, path)
            np.savez(path.with_suffix(".expected.npz"), given=inputs, expected=compute_output(model, inputs))
