import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from striate.evaluation.discriminant import fit_discriminant


def draw_classes(counts, n_features):
    rng = np.random.default_rng(0)
    labels = np.repeat(3 * np.arange(len(counts)), counts)
    mixing = rng.standard_normal((n_features, n_features)) * np.geomspace(0.01, 10, n_features)
    means = 0.4 * rng.standard_normal((labels.max() + 1, n_features))
    return 5 + (rng.laplace(size=(len(labels), n_features)) + means[labels]) @ mixing, labels


@pytest.mark.parametrize(("counts", "n_features"), [((60, 90, 40, 50), 12), ((20, 30), 80), ((30, 30, 30), 1)])
def test_class_scores_equal_those_of_scikit_learn(counts, n_features):
    features, labels = draw_classes(counts, n_features)
    expected = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(features, labels)
    actual = fit_discriminant(features, labels)
    scores = features @ actual.weights + actual.intercepts
    log_probabilities = expected.predict_log_proba(features)
    np.testing.assert_allclose(scores - scores[:, :1], log_probabilities - log_probabilities[:, :1], atol=1e-5)
    np.testing.assert_array_equal(actual.predict(features), expected.predict(features))


def test_axes_are_those_of_unshrunk_analysis_on_many_rows():
    features, labels = draw_classes((5000,) * 4, 4)
    expected = LinearDiscriminantAnalysis().fit_transform(features, labels)[:, :2]
    actual = fit_discriminant(features, labels).project(features)
    assert np.abs(np.corrcoef(actual.T, expected.T).diagonal(2)).min() > 0.99
    np.testing.assert_allclose(actual.std(axis=0), expected.std(axis=0), rtol=0.05)
