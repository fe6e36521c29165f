import numpy as np
import pytest
from support import normalize_rows

import striate
from striate.evaluation.coding import Likelihood, compare_with_lasso, compute_dependence, compute_sparsity_index


def test_sparsity_index_of_known_codes():
    codes = np.array([[1, -1, 1, 1], [0, 5, 0, 0], [0, 0, 0, 0], [3, 4, 0, 0]], float)
    np.testing.assert_allclose(compute_sparsity_index(codes), [0, 1, 1, 0.6])


def test_dependence_detects_a_shared_scale(rng):
    independent = rng.laplace(size=(5000, 8))
    assert compute_dependence(independent) < 0.02
    assert compute_dependence(independent * np.exp(rng.standard_normal((5000, 1)))) > 0.2


def test_lasso_matches_the_error_of_the_code(rng):
    bases = normalize_rows(rng.standard_normal((12, 6)))
    rows = rng.standard_normal((100, 6))
    comparison = compare_with_lasso(bases, rows, 0.7 * rows @ np.linalg.pinv(bases))
    assert np.sum((comparison.lasso @ bases - rows) ** 2) / np.sum(rows**2) == pytest.approx(0.09, rel=0.01)


def test_standard_error_is_over_images():
    image_indices = np.arange(3000) % 3
    bits = np.array([0.0, 1.0, 2.0])[image_indices]
    likelihood = Likelihood(bits, False, image_indices, 10 * bits, 1)
    assert (likelihood.error, likelihood.error_nats) == pytest.approx((1 / np.sqrt(3), 10 / np.sqrt(3)))
    assert np.isnan(Likelihood(bits, False, np.zeros(3000, int), bits, 1).error)


def test_hsbl_beats_ica_and_only_one_whitened_space_is_compared(photographs):
    def fit_model(estimator, seed=0, **settings):
        return striate.ImageModel(estimator.set_params(random_state=seed), 6, **settings).fit(photographs[::2])

    models = {
        "ica": fit_model(striate.ICA(n_steps=100)),
        "hsbl": fit_model(striate.HSBL(n_units=8, n_steps=200)),
        "other whitener": fit_model(striate.ScaleMixture(n_steps=2), seed=1),
        "normalized": fit_model(striate.ScaleMixture(n_steps=2), contrast=True),
    }
    entries = striate.compare_models(models, photographs[1::2], physiology=False)
    assert [entry.comparable for entry in entries.values()] == [True, True, False, False]
    assert entries["hsbl"].coding.likelihood.mean > entries["ica"].coding.likelihood.mean + 0.1
    assert entries["hsbl"].coding.dependence_left < 0.3 * entries["ica"].coding.dependence_left
