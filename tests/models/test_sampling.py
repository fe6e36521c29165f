import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import striate


@pytest.fixture(scope="module")
def scale_mixture(photographs):
    estimator = striate.ScaleMixture(n_steps=5, batch_size=2500, random_state=0)
    return striate.ImageModel(estimator, patch_size=6).fit(photographs)


def test_samples_are_the_estimators_rows_in_pixel_space(scale_mixture):
    samples = scale_mixture.sample(5, random_state=3)
    assert (samples.shape, samples.dtype) == ((5, 6, 6), np.float32)
    expected = scale_mixture.estimator_.sample(5, random_state=3)
    np.testing.assert_allclose(scale_mixture.preprocess(samples), expected, atol=1e-4)


def test_sampling_without_a_density_names_the_generative_models(fitted):
    with pytest.raises(ValueError, match=r"outer-product model cannot draw samples.*hsbl"):
        fitted.sample(1)


@pytest.mark.parametrize(("n", "message"), [(0, "n must be an integer >= 1"), (10**13, "reduce n")])
def test_invalid_sample_count_raises_value_error(scale_mixture, n, message):
    with pytest.raises(ValueError, match=message):
        scale_mixture.sample(n)


def test_sampling_requires_a_fitted_model():
    with pytest.raises(NotFittedError):
        striate.ImageModel(striate.HSBL()).sample(1)
