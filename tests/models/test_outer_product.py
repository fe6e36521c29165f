import numpy as np
import pytest
from support import compute_kkt_violation, estimate_gradient, match_rows, normalize_rows

from striate import ImageModel, OuterProduct
from striate.models import outer_product
from striate.models.outer_product import (
    Layers,
    compute_explained_fractions,
    compute_lattice_shifts,
    compute_patch_weights,
    separate_bases,
)


def compute_dense_objective(B, W, X, Y, sparsity):
    """Evaluate the definition directly, with a D×D matrix for each patch."""
    U = Y if W is None else Y @ W
    residuals = [views.T @ views / len(views) - B.T @ np.diag(u) @ B for views, u in zip(X, U, strict=True)]
    return 0.5 * np.sum(np.square(residuals), axis=(1, 2)) + sparsity * Y.sum(axis=1)


@pytest.mark.parametrize("views", [1, 3])
@pytest.mark.parametrize("units", [None, 4])
def test_objective_and_gradients_match_the_dense_form(views, units, rng):
    B = normalize_rows(rng.standard_normal((7, 5)))
    X = 2 * rng.standard_normal((6, views, 5))
    W = units and normalize_rows(rng.random((units, 7)) ** 3)
    layers = Layers(B, W, 0.3)
    Y = layers.infer_responses(X, 1e-10).Y
    sums = layers.compute_statistics(X, 1e-10)
    assert 0 < np.mean(Y > 0) < 1
    np.testing.assert_allclose(layers.compute_objective(X, 1e-10), compute_dense_objective(B, W, X, Y, 0.3))
    gradient = estimate_gradient(lambda y: compute_dense_objective(B, W, X, y, 0.3).sum(), Y)
    assert np.where(Y > 0, np.abs(gradient), -gradient).max() < 1e-5
    expected = estimate_gradient(lambda bases: compute_dense_objective(bases, W, X, Y, 0.3).sum(), B)
    np.testing.assert_allclose(layers.compute_bases_gradient(sums), expected, atol=1e-5)
    if units:
        expected = estimate_gradient(lambda weights: compute_dense_objective(B, weights, X, Y, 0.3).sum(), W)
        np.testing.assert_allclose(layers.compute_pooling_gradient(sums), expected, atol=1e-5)


def test_weighted_gradients_match_the_weighted_dense_form(rng):
    B = normalize_rows(rng.standard_normal((7, 5)))
    W = normalize_rows(rng.random((4, 7)) ** 3)
    X = 2 * rng.standard_normal((6, 3, 5))
    layers = Layers(B, W, 0.3, explained_scale=0.2)
    inference = layers.infer_responses(X, 1e-10)
    Y = inference.Y
    weights = compute_patch_weights(compute_explained_fractions(X, np.vecdot(inference.b, inference.Y)), 0.2)
    assert weights.max() > 1.5 * weights.min()
    sums = layers.compute_statistics(X, 1e-10)
    expected = estimate_gradient(lambda bases: weights @ compute_dense_objective(bases, W, X, Y, 0.3), B)
    np.testing.assert_allclose(layers.compute_bases_gradient(sums), expected, atol=1e-5)
    expected = estimate_gradient(lambda pooling: weights @ compute_dense_objective(B, pooling, X, Y, 0.3), W)
    np.testing.assert_allclose(layers.compute_pooling_gradient(sums), expected, atol=1e-5)
    change = compute_dense_objective(B, W, X, Y, 0.3) - compute_dense_objective(B, W, X, 0 * Y, 0.3)
    np.testing.assert_allclose(sums["objective"], change.sum())


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_explained_fractions_do_not_depend_on_contrast(scale):
    layers = Layers(np.eye(3, dtype=np.float32)[:2], np.eye(2, dtype=np.float32), 0)
    X = np.float32(scale) * np.array([[[1, 0, 0]], [[5, 0, 0]], [[1, 0, 1]], [[0, 0, 0]]], np.float32)
    inference = layers.infer_responses(X, 1e-6)
    actual = compute_explained_fractions(X, np.vecdot(inference.b, inference.Y))
    np.testing.assert_allclose(actual, [1, 1, 0.25, 0], rtol=1e-4)


def test_zero_rows_leave_the_model_finite():
    model = OuterProduct(6, 2, n_steps=30, random_state=0).fit(np.zeros((20, 4), np.float32))
    np.testing.assert_allclose(np.linalg.norm(model.bases_, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_only_similar_bases_are_separated(sign):
    B = normalize_rows(np.array([[1, 0, 0], [sign, 0.05, 0], [1, 0, 0.5]]))
    separated = separate_bases(B, B @ B.T, max_length=1)
    assert abs(separated[0] @ separated[1]) == pytest.approx(0.95, abs=1e-3)
    np.testing.assert_allclose(separated[2], B[2])
    assert np.linalg.norm(separate_bases(B, B @ B.T, max_length=0.01) - B, axis=1).max() <= 0.01


def test_joint_training_leaves_no_duplicate_bases(photographs, monkeypatch):
    def compute_coherence():
        estimator = OuterProduct(60, 10, batch_size=200, n_steps=200, random_state=0)
        B = ImageModel(estimator, 4).fit(photographs).estimator_.bases_
        return np.abs(np.triu(B @ B.T, k=1)).max()

    assert compute_coherence() < 0.96
    monkeypatch.setattr(outer_product, "_MAX_COHERENCE", 1)
    assert compute_coherence() > 0.99


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 520), ({"n_units": None}, 2500), ({"schedule": "layer-wise"}, 2500), ({"recipe": "paper"}, 2500)],
)
def test_the_default_step_count_depends_on_the_schedule(settings, expected, rng):
    def check_step_count(progress):
        assert progress.n_steps == expected
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        OuterProduct(**{"n_bases": 6, "n_units": 2} | settings).fit(
            rng.laplace(size=(50, 4)), callback=check_step_count
        )


def test_velocity_is_stored_only_during_the_joint_stage(rng):
    X = rng.laplace(size=(50, 4))
    model = OuterProduct(6, 2, schedule="joint-from-random", n_steps=3, random_state=0)
    assert [hasattr(model.partial_fit(X), "velocity_") for _ in range(4)] == [True, True, False, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transform_is_the_minimiser(dtype, fitted, rng):
    model = fitted.estimator_
    X = rng.standard_normal((50, fitted.whitener_.n_components_))
    B = model.bases_.astype(float)
    W = model.pooling_.astype(float)
    Y = model.transform(X.astype(dtype))
    assert Y.dtype == dtype
    assert compute_kkt_violation(W @ (B @ B.T) ** 2 @ W.T, model.sparsity - (X @ B.T) ** 2 @ W.T, Y).max() < 2e-5


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_planted_bases_are_recovered(recipe, rng):
    planted = normalize_rows(rng.standard_normal((24, 16)))
    X = 3 * rng.standard_normal((8000, 24)) * (rng.random((8000, 24)) < 0.05) @ planted
    model = OuterProduct(32, None, recipe=recipe, n_steps=900, batch_size=400, random_state=0).fit(X)
    assert np.sort(match_rows(planted, model.bases_)[0])[1] > 0.95


@pytest.mark.parametrize("schedule", ["layer-wise", "joint", "joint-from-random"])
def test_planted_pools_are_recovered(schedule, rng):
    planted = np.linalg.qr(rng.standard_normal((12, 12)))[0].reshape(4, 3, 12)
    X = 3 * np.einsum("nvs,nsd->nvd", rng.standard_normal((3000, 8, 3)), planted[rng.integers(4, size=3000)])
    # Some seeds converge with two units on one pool, depending on rounding. The best score selects a good one.
    candidates = (OuterProduct(24, 4, schedule=schedule, n_steps=300, batch_size=150, random_state=s) for s in range(5))
    model = max((candidate.fit(X) for candidate in candidates), key=lambda fit: fit.score(X[:500]))
    learned = np.einsum("jk,kd,ke->jde", model.pooling_, model.bases_, model.bases_).reshape(4, -1)
    assert match_rows((planted.mT @ planted).reshape(4, -1), learned)[0].min() > 0.95
    assert model.pooling_.min() >= 0
    np.testing.assert_allclose(np.linalg.norm(model.pooling_, axis=1), 1)
    stages = {"layer-wise": {"bases", "pooling"}, "joint": {"bases", "pooling", "joint"}}
    assert set(model.history_["stage"]) == stages.get(schedule, {"joint"})


def test_dead_bases_are_reinitialized(rng):
    X = np.pad(rng.laplace(size=(500, 4)), ((0, 0), (0, 1)))
    model = OuterProduct(6, None, n_steps=60, random_state=0).partial_fit(X)
    model.bases_[2] = 0, 0, 0, 0, 1  # No row has anything in this direction, so it has no gradient.
    model.basis_activity_[2] = 0
    for _ in range(59):
        model.partial_fit(X)
    assert model.transform(X).any(axis=0).all()


def test_published_first_stage_moves_a_fifth_of_the_bases_by_the_learning_rate(rng):
    X = 3 * rng.standard_normal((200, 30))
    model = OuterProduct(20, None, recipe="paper", random_state=0).partial_fit(X)
    before = model.bases_.copy()
    distances = np.linalg.norm(model.partial_fit(X).bases_ - before, axis=1)
    assert np.count_nonzero(distances) == 4
    assert 0.05 < distances.max() <= 0.101


def test_lattice_shifts_cover_every_offset():
    assert compute_lattice_shifts(0) == ((0, 0),)
    assert [set(offsets) for offsets in zip(*compute_lattice_shifts(10), strict=True)] == [set(range(11))] * 2


@pytest.mark.parametrize(
    "setting",
    [{"n_bases": 0}, {"n_units": 2.5}, {"sparsity": -1}, {"schedule": "x"}, {"n_steps": 0}, {"max_shift": -1}],
)
def test_out_of_range_parameter_is_named(setting, rng):
    with pytest.raises(ValueError, match=next(iter(setting))):
        OuterProduct(**setting).fit(rng.random((9, 3)))
