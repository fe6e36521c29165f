import numpy as np
import pytest

from striate.solvers.sparse_product import multiply_sparse_transpose


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("density", [0, 0.1, 0.9])
def test_product_and_gram_matrix_equal_dense_products(dtype, density):
    rng = np.random.default_rng(0)
    S = (rng.standard_normal((401, 333)) * (rng.random((401, 333)) < density)).astype(dtype)
    D = np.asfortranarray(rng.standard_normal((401, 157)), dtype)
    for right in (D, S):
        actual = multiply_sparse_transpose(S, right)
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, S.T @ right.copy(), atol=3000 * np.finfo(dtype).eps)


def test_nan_entry_is_not_skipped_as_zero():
    S = np.zeros((400, 300), np.float32)
    S[7, 299] = np.nan
    actual = multiply_sparse_transpose(S, np.ones((400, 200), np.float32))
    assert np.isnan(actual[299]).all()
    assert not actual[:299].any()
