import numpy as np
import pytest

import striate
from striate.evaluation.recorders import FeedforwardRecorder, create_recorder, find_parity
from striate.physiology.recorder import ResponseRecorder
from striate.physiology.stimuli import compute_distances, create_gratings


def record_windowed_gratings(recorder, units=slice(None)):
    size = recorder.size
    orientations = np.linspace(0, 3, 10)[:, None]

    def create_stimuli(block, phases):
        return create_gratings(size, orientations[block], 0.2, phases) * (compute_distances(size, 2, 3) < 3)

    return recorder.record_gratings(create_stimuli, len(orientations), 8, units)


def assert_same_responses(recorder, respond, units=slice(None)):
    expected = record_windowed_gratings(ResponseRecorder(respond, recorder.size, 1, recorder.rectify), units)
    assert expected.max() > 0
    np.testing.assert_allclose(record_windowed_gratings(recorder, units), expected, atol=2e-3 * expected.max())


@pytest.mark.parametrize(("encode", "expected"), [(np.abs, 1), (np.tanh, -1), (np.exp, 0), (np.zeros_like, 0)])
def test_parity_is_detected(encode, expected):
    assert find_parity(encode, 5) == expected


def test_even_code_equals_transform(fitted):
    recorder = create_recorder(fitted)
    assert recorder.parity == 1
    assert_same_responses(recorder, fitted.transform)


def test_code_without_parity_is_computed_at_every_phase(fitted):
    assert_same_responses(create_recorder(fitted, encode=np.exp), lambda patches: np.exp(fitted.preprocess(patches)))


def test_grey_static_gratings_fill_every_channel_and_frame(rng):
    estimator = striate.ICA(n_steps=3, random_state=0)
    model = striate.ImageModel(estimator, 4, color=True, n_frames=2).fit([rng.laplace(size=(4, 30, 30, 3))])
    recorder = create_recorder(model)
    assert recorder.parity == -1
    assert_same_responses(recorder, lambda patches: model.transform(np.tile(patches[:, None, ..., None], (2, 1, 1, 3))))


@pytest.mark.parametrize("units", [slice(None), np.array([1, 2, 5, 9]), np.array([0]), np.array([4])])
def test_feedforward_units_equal_the_layers_of_transform(fitted, units):
    linear_indices = np.array([3, 20, 41])
    recorder = FeedforwardRecorder(fitted, fitted.estimator_.filters_, linear_indices, fitted.estimator_.pooling_)

    def respond(patches):
        return np.hstack([fitted.transform(patches, "linear")[:, linear_indices], fitted.transform(patches, "energy")])

    assert_same_responses(recorder, respond, units)
