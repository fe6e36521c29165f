"""Small fitted image models for the tests of reconstruction and of the PyTorch module."""

from functools import cache

import numpy as np
from skimage.data import astronaut

import striate

ESTIMATORS = {
    "outer-product": striate.OuterProduct(40, 10, max_shift=2, batch_size=200, n_steps=60),
    "single-layer": striate.OuterProduct(30, None, batch_size=200, n_steps=30),
    "sparse-coding": striate.SparseCoding(40, 0.7, batch_size=200, n_steps=40),
    "nonnegative": striate.SparseCoding(40, 0.7, nonnegative=True, batch_size=200, n_steps=20),
    "ica": striate.ICA(batch_size=200, n_steps=10, max_iter=2, tol=10.0),
    "subspace-ica": striate.SubspaceICA(batch_size=200, n_steps=20),
    "topographic-ica": striate.TopographicICA(batch_size=200, n_steps=20),
    "hsbl": striate.HSBL(n_units=6, batch_size=200, n_steps=80),
    "overcomplete-hsbl": striate.HSBL(26, n_units=3, link="softplus", batch_size=50, n_steps=10),
    "density-components": striate.DensityComponents(n_units=4, batch_size=200, n_steps=30),
    "scale-mixture": striate.ScaleMixture(batch_size=500, n_steps=10),
    "covariance": striate.CovarianceModel(30, 4, depth=8, batch_size=30, n_steps=20),
    "spike-slab-mrf": striate.SpikeSlabMRF(batch_size=100, n_steps=20),
}
PATCH_SIZE = 5


class UndeclaredCode(striate.SparseCoding):
    """A user's model, which does not declare the form of its code."""

    code_form = None


@cache
def load_color_image():
    return astronaut()[::3, ::3]


def create_clip(image, frame_count):
    """Return frames that pan right by one pixel each."""
    return np.stack([image[:, index : index - frame_count] for index in range(frame_count)])


@cache
def fit_model(name, color=False, n_frames=1, log=False):
    """Return a fitted model. It is shared between tests, which must not modify it."""
    estimator = ESTIMATORS[name] if name in ESTIMATORS else UndeclaredCode(40, 0.7, batch_size=200, n_steps=20)
    model = striate.ImageModel(
        estimator.set_params(random_state=0), PATCH_SIZE, log=log, color=color, n_frames=n_frames
    )
    return model.fit([create_clip(load_color_image(), 6) if n_frames > 1 else load_color_image()])
