import numpy as np
import pytest
from support import create_gabor

from striate import compare_tuning, probe
from striate.physiology.stimuli import FREQUENCIES

ANGLE = 5 * np.pi / 32
FREQUENCY = FREQUENCIES[12]


def create_linear_pair(size=20, x=7, y=11, frequency=FREQUENCY, sigma=2.2):
    pair = np.array(
        [create_gabor(size, x, y, ANGLE, frequency, phase, sigma, sigma).ravel() for phase in (0, np.pi / 2)]
    )
    return lambda patches: patches.reshape(len(patches), -1) @ pair.T


def create_energy_unit(*args, **kwargs):
    respond = create_linear_pair(*args, **kwargs)
    return lambda patches: np.sum(respond(patches) ** 2, axis=1)


compute_linear = create_linear_pair()
compute_energy = create_energy_unit()


def test_energy_unit_matches_its_analytic_tuning():
    tuning = probe(compute_energy, 20)
    assert (tuning.preferred_orientation[0], tuning.preferred_frequency[0]) == pytest.approx((ANGLE, FREQUENCY))
    assert tuning.phase_minimum > 0.99
    np.testing.assert_allclose(tuning.centre, [[7, 11]], atol=0.5)
    np.testing.assert_allclose(tuning.contrast[0], tuning.contrasts**2)
    spectral_distance = 2 * FREQUENCY * np.sin(tuning.offsets / 2)
    expected = np.exp(-((2 * np.pi * 2.2 * spectral_distance) ** 2))
    np.testing.assert_allclose(tuning.orientation[0], expected, atol=0.01)
    for width, level in ((tuning.half_width, 2), (tuning.half_width_ringach, np.sqrt(2))):
        angle = 2 * np.arcsin(np.sqrt(np.log(level)) / (4 * np.pi * 2.2 * FREQUENCY))
        assert width[0] == pytest.approx(np.degrees(angle), abs=0.3)
    resultant = abs(expected @ np.exp(2j * tuning.offsets)) / expected.sum()
    assert tuning.circular_variance[0] == pytest.approx(1 - resultant, abs=0.005)
    assert tuning.suppression_index[0] < 0.01
    assert tuning.masking_ratio_sum[0] == pytest.approx(1, abs=0.02)
    assert tuning.masking_ratio_rescaled[0] == pytest.approx(0.5, abs=0.02)


def test_rectified_linear_filters_have_their_analytic_harmonics():
    half = probe(compute_linear, 20, rectify="half")
    assert half.phase_minimum == 0
    np.testing.assert_allclose(half.f1_f0, np.pi / 2, atol=0.03)
    assert not half.even.any()
    full = probe(compute_linear, 20, rectify="abs")
    np.testing.assert_allclose(full.f1_f0, 0, atol=1e-9)
    np.testing.assert_allclose(full.f2_f0, 2 / 3, atol=0.04)
    assert full.even.all()


def test_orientation_curve_is_continuous_where_the_angle_wraps():
    odd = create_gabor(20, 9.5, 9.5, 0, FREQUENCY, np.pi / 2, 3, 3).ravel()
    curve = probe(lambda patches: patches.reshape(len(patches), -1) @ odd, 20, rectify="half").orientation[0]
    np.testing.assert_allclose(curve[1:], curve[:0:-1], atol=1e-9)


def test_divisive_normalization_causes_suppression():
    tuning = probe(lambda patches: compute_energy(patches) / (0.02 + patches.var(axis=(1, 2))), 20)
    assert tuning.suppression_index[0] > 0.4
    assert tuning.masking_ratio_sum[0] == pytest.approx(0.52 / 1.02, abs=0.03)


@pytest.mark.parametrize("constant", [0, 3])
def test_constant_unit_is_silent_and_scores_zero(constant):
    tuning = probe(lambda patches: np.outer(compute_energy(patches), [1, 0]) + constant, 20)
    assert tuning.silent.tolist() == [False, True]
    assert tuning.phase_minimum == pytest.approx(0.5, abs=0.01)
    assert all(np.isfinite(values).all() for values in (vars(tuning) | tuning.to_table()).values())


@pytest.mark.parametrize("respond", [compute_energy, lambda patches: compute_linear(patches)[:, 0]])
def test_spontaneous_rate_does_not_change_the_tuning(respond):
    expected = probe(respond, 20, rectify="half")
    actual = probe(lambda patches: respond(patches) + 5, 20, rectify="half")
    assert actual.baseline == pytest.approx([5])
    for name in ("peak", "orientation", "phase", "size", "masking_sum", "circular_variance"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-4)
    raw = probe(lambda patches: respond(patches) + 5, 20, rectify="half", subtract_baseline=False)
    assert raw.peak == pytest.approx(expected.peak + 5)


def test_response_that_only_a_blank_evokes_is_not_subtracted():
    tuning = probe(lambda patches: compute_energy(patches) + 1e4 * ~patches.any(axis=(1, 2)), 20)
    assert tuning.peak == pytest.approx(probe(compute_energy, 20).peak, rel=0.01)


def test_default_grid_reaches_the_low_frequencies_of_a_large_patch():
    tuning = probe(create_energy_unit(64, 31.5, 31.5, frequency=0.02, sigma=20), 64)
    assert tuning.preferred_frequency[0] == pytest.approx(0.02, rel=0.06)
    assert tuning.preferred_orientation[0] == pytest.approx(ANGLE)
    assert not tuning.frequency_at_limit[0]
    np.testing.assert_array_equal(tuning.frequencies[-20:], FREQUENCIES)


def test_unit_beyond_the_grid_is_flagged_until_the_grid_is_widened():
    respond = create_energy_unit(frequency=0.46, sigma=3)
    clipped = probe(respond, 20)
    assert clipped.frequency_at_limit[0]
    assert compare_tuning(clipped)["peak_frequency"].n_left_out == 1
    widened = probe(respond, 20, frequencies=[0.38, 0.42, 0.46, 0.5])
    assert not widened.frequency_at_limit[0]
    assert compare_tuning(widened, pixels_per_degree=10)["peak_frequency"].median == pytest.approx(4.6)


@pytest.mark.parametrize("frequencies", [[0.1, 0.2], [0.3, 0.2, 0.1], [0, 0.1, 0.2], [0.2, 0.4, 0.6], 0.1])
def test_invalid_frequencies_raise_value_error(frequencies):
    with pytest.raises(ValueError, match="frequencies must be"):
        probe(compute_energy, 20, frequencies=frequencies)


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (compute_linear, "rectify"),
        (lambda patches: np.full((len(patches), 2), np.nan), "NaN"),
        (lambda patches: np.ones((3, 2)), r"shape \(3, 2\)"),
        (np.abs, "one row a patch"),
        (lambda patches: np.ones((len(patches),) * 2), "one row a patch"),
        (lambda patches: None, "real numbers"),
        (np.ones((2, 20, 20)), "function of patches"),
    ],
)
def test_invalid_function_raises_value_error(respond, message):
    with pytest.raises(ValueError, match=message):
        probe(respond, 20)
