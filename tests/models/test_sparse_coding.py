import numpy as np
import pytest
from sklearn.decomposition import sparse_encode
from support import estimate_gradient, match_rows, normalize_rows

from striate import SparseCoding
from striate.models import sparse_coding


def test_planted_dictionary_is_recovered_and_transform_solves_the_lasso(rng):
    planted = normalize_rows(rng.standard_normal((30, 20)))
    X = 3 * rng.standard_normal((6000, 30)) * (rng.random((6000, 30)) < 0.08) @ planted
    model = SparseCoding(36, 0.5, n_steps=400, batch_size=400, random_state=0).fit(X)
    assert match_rows(planted, model.bases_)[0].min() > 0.97
    codes = model.transform(X[:20])
    expected = sparse_encode(X[:20], model.bases_, algorithm="lasso_lars", alpha=0.5)
    np.testing.assert_allclose(codes, expected, atol=1e-4)
    objective = 0.5 * np.sum((X[:20] - codes @ model.bases_) ** 2) + 0.5 * np.abs(codes).sum()
    assert model.score(X[:20]) == pytest.approx(-objective / 20)
    assert model.set_params(nonnegative=True).transform(X[:20]).min() == 0


@pytest.mark.parametrize("nonnegative", [False, True])
def test_gradient_matches_finite_differences(nonnegative, rng, monkeypatch):
    monkeypatch.setattr(sparse_coding, "_TRAINING_TOL", 1e-12)
    model = SparseCoding(6, 0.3, nonnegative=nonnegative)
    B = normalize_rows(rng.standard_normal((6, 4)))
    X = rng.standard_normal((9, 4))
    [stage] = model.build_stages(n_features=4)
    actual = stage.compute_statistics(stage.prepare({"bases": B}, None), X[:, None], None, 0)["gradient"]
    expected = estimate_gradient(lambda bases: -model.build_scorer({"bases": bases})(X).sum(), B, 1e-5)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
