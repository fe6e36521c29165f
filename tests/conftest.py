import numpy as np
import pytest
from hypothesis import settings

import striate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def photographs():
    return [image[::2, ::2] for image in striate.sample_images()]


@pytest.fixture(scope="session")
def fitted(photographs):
    """A small two-layer model. It is shared between tests, which must not modify it."""
    estimator = striate.OuterProduct(64, 8, max_shift=6, batch_size=400, n_steps=400, random_state=0)
    return striate.ImageModel(estimator, patch_size=8).fit(photographs)
