import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import create_gabor, estimate_gradient

from striate import fit_gabors, measure_filters, measure_spectra
from striate.physiology.gabors import _compute_jacobian, _compute_normal_equations
from striate.physiology.stimuli import compute_distances

PARAMETER_RANGES = [(4, 15), (4, 15), (0.02, 3.12), (0.12, 0.35), (-3, 3), (2, 3), (2, 5)]


@given(
    st.tuples(*(st.floats(*limits) for limits in PARAMETER_RANGES)),
    st.sampled_from([1e-9, 1, 1e9]),
    st.sampled_from([0, 0.1, -0.5, 128]),
)
def test_planted_gabor_is_recovered_at_any_scale_and_baseline(expected, scale, baseline):
    fit = fit_gabors([scale * (create_gabor(20, *expected) + baseline)])
    actual = [fit.x, fit.y, fit.orientation, fit.frequency, fit.phase, fit.sigma_across, fit.sigma_along]
    np.testing.assert_allclose(np.ravel(actual), expected, atol=0.01)
    assert fit.r2[0] > 0.9999
    assert fit.amplitude[0] == pytest.approx(scale, rel=0.01)
    assert fit.baseline[0] / scale == pytest.approx(baseline, abs=0.001)


def test_gradient_matches_finite_differences(rng):
    parameters = np.array([3.2, 4.1, 0.7, 0.2, 0.6, 0.9, 0.5, -0.8])
    jacobian = np.empty((9, 64))
    normal_equations = np.empty((8, 9))
    target = rng.random((8, 8))
    expected = estimate_gradient(lambda point: _compute_jacobian(target, point, jacobian), parameters)
    _compute_jacobian(target, parameters, jacobian)
    _compute_normal_equations(jacobian, normal_equations)
    np.testing.assert_allclose(-2 * normal_equations[:, 8], expected, atol=1e-6)


def test_r2_is_the_fraction_of_variance_explained(rng):
    noisy = create_gabor(20, 9, 10, 1, 0.2, 0.5, 3, 4) + 0.1 * rng.standard_normal((20, 20))
    fit = fit_gabors(noisy)
    shape = create_gabor(20, fit.x, fit.y, fit.orientation, fit.frequency, fit.phase, fit.sigma_across, fit.sigma_along)
    residual = noisy - fit.baseline - fit.amplitude * shape
    assert fit.r2[0] == pytest.approx(1 - np.mean(residual**2) / noisy.var(), abs=1e-5)


def test_filters_without_stripes_have_low_finite_r2(rng):
    blob = create_gabor(20, 9, 9, 0, 0, 0, 3, 3)
    noise = rng.standard_normal((20, 20))
    impulse = np.eye(400)[57].reshape(20, 20)
    measures = measure_filters([0 * blob, 1 + 0 * blob, noise, blob, blob - blob.mean(), blob + 0.03 * noise, impulse])
    assert np.isfinite(list(vars(measures.gabors).values())).all()
    assert measures.gabors.r2.max() < 0.3
    assert all(item.n_left_out == 7 and np.isnan(item.distance) for item in measures.comparisons.values())


def test_circular_differences_of_gaussians_are_not_gabors(rng):
    distances = compute_distances(20, *rng.uniform(4, 15, (2, 100)))
    sigma, ratio = rng.uniform([0.8, 1.3], [2.5, 3], (100, 2)).T[..., None, None]
    filters = np.exp(-0.5 * (distances / sigma) ** 2) - np.exp(-0.5 * (distances / (ratio * sigma)) ** 2) / ratio**2
    assert not fit_gabors(filters).good.any()
    assert not fit_gabors(0.5 - filters + 0.01 * rng.standard_normal(filters.shape)).good.any()


def test_broadband_gabors_are_not_mistaken_for_circular_filters(rng):
    filters = [create_gabor(20, 9, 10, angle, 0.1, phase, 2, 2) for angle, phase in rng.uniform(0, 3, (30, 2))]
    assert fit_gabors(filters + 0.01 * rng.standard_normal((30, 20, 20))).good.all()


@pytest.mark.parametrize("function", [fit_gabors, measure_spectra])
@pytest.mark.parametrize("stack", [np.ones((3, 8, 9)), np.ones((0, 8, 8)), np.full((1, 8, 8), np.nan), np.ones(8)])
def test_invalid_stack_raises_value_error(function, stack):
    with pytest.raises(ValueError, match="filters"):
        function(stack)
