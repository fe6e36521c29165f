import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from support import normalize_rows

import striate

ONE_SPLIT = ShuffleSplit(1, test_size=0.4, random_state=0)


def select_sparsity(estimator, X, values, parameter="sparsity"):
    search = GridSearchCV(estimator, {parameter: values}, scoring=striate.score_held_out, cv=ONE_SPLIT, refit=False)
    return search.set_params(error_score="raise").fit(X).best_params_[parameter]


@pytest.fixture
def sparse_rows(rng):
    codes = 3 * rng.standard_normal((3000, 24)) * (rng.random((3000, 24)) < 0.1)
    return codes @ normalize_rows(rng.standard_normal((24, 16))) + 0.3 * rng.standard_normal((3000, 16))


def test_intermediate_sparsity_wins_on_planted_sparse_codes(sparse_rows):
    estimator = striate.SparseCoding(24, batch_size=500, n_steps=60, random_state=0)
    assert select_sparsity(estimator, sparse_rows, [0.01, 0.5, 10]) == 0.5


def test_intermediate_sparsity_wins_on_planted_causes(rng):
    X = rng.standard_normal((3000, 24)) * np.exp(0.5 * rng.laplace(size=(3000, 3))).repeat(8, axis=1)
    estimator = striate.HSBL(n_units=12, dictionary=np.eye(24), batch_size=200, n_steps=60, random_state=0)
    assert select_sparsity(estimator, X, [0.01, 1, 30]) == 1


@pytest.mark.parametrize(
    ("estimator", "values"),
    [
        (striate.SparseCoding(50, batch_size=500, n_steps=50), [0.02, 1, 10]),
        (striate.OuterProduct(50, None, batch_size=500, n_steps=50), [0.02, 3, 100]),
        (striate.HSBL(n_units=8, batch_size=200, n_steps=60), [0.02, 1, 30]),
    ],
    ids=["sparse-coding", "outer-product", "hsbl"],
)
def test_intermediate_sparsity_wins_on_photographs(estimator, values, photographs):
    model = striate.ImageModel(estimator.set_params(random_state=0), 6)
    assert select_sparsity(model, photographs, values, "estimator__sparsity") == values[1]


@pytest.mark.parametrize("n_units", [None, 5])
def test_outer_product_score_matches_the_dense_form(n_units, sparse_rows):
    model = striate.OuterProduct(12, n_units, n_steps=10, random_state=0).fit(sparse_rows)
    B = model.bases_
    totals = np.zeros(2)
    for index, x in enumerate(sparse_rows[:16]):
        is_hidden = np.arange(16) % 8 == index % 8
        y = model.copy_with_state(bases=B[:, ~is_hidden], n_features_in=14).transform([x[~is_hidden]])[0]
        residual = np.outer(x, x) - (B.T * (y if n_units is None else y @ model.pooling_)) @ B
        totals += np.sum(residual[is_hidden] ** 2), np.sum(np.outer(x, x)[is_hidden] ** 2)
    assert striate.score_held_out(model, sparse_rows[:16]) == pytest.approx(1 - totals[0] / totals[1])


def test_pipeline_is_scored_on_its_transformed_rows(sparse_rows):
    pipeline = make_pipeline(striate.Whitener(), striate.SpikeSlabMRF(n_steps=10, random_state=0)).fit(sparse_rows)
    expected = striate.score_held_out(pipeline[1], pipeline[0].transform(sparse_rows[:50]))
    assert striate.score_held_out(pipeline, sparse_rows[:50]) == expected


def test_unsupported_input_raises_value_error(sparse_rows):
    with pytest.raises(ValueError, match=r"topographic-ica model has no held-out score; use one of outer-product"):
        striate.score_held_out(striate.TopographicICA(), sparse_rows)
    with pytest.raises(ValueError, match="at least 2 features"):
        striate.score_held_out(striate.SparseCoding(2, n_steps=2).fit(sparse_rows[:, :1]), sparse_rows[:, :1])
