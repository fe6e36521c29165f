import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from striate.solvers.convolution import correlate, correlate_transpose
from striate.solvers.winograd import WinogradKernel


def correlate_directly(maps, kernel, stride=1, mode="constant"):
    size = kernel.shape[1]
    margin = (size - stride) // 2
    padded = np.pad(maps, [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode)
    return np.einsum(
        "nyxcij,oijc->nyxo", sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride], kernel
    )


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (2, 2), (8, 2), (8, 4), (16, 4)])
def test_correlation_equals_the_direct_sum_and_has_its_transpose(size, stride, rng):
    maps = rng.standard_normal((2, 40, 20, 3))
    kernel = rng.standard_normal((5, size, size, 3))
    actual = correlate(maps, kernel, stride)
    np.testing.assert_allclose(actual, correlate_directly(maps, kernel, stride), atol=2e-3)
    expected = correlate_directly(maps, kernel, stride, "reflect")
    np.testing.assert_allclose(correlate(maps, kernel, stride, mirror=True), expected, atol=2e-3)
    other = rng.standard_normal(actual.shape)
    assert np.vdot(actual, other) == pytest.approx(np.vdot(maps, correlate_transpose(other, kernel, stride)), abs=0.05)


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (2, 9, 14, 8), (1, 50, 47, 20)])
def test_winograd_correlation_equals_the_direct_sum(shape, rng):
    maps = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((11, 3, 3, shape[3]), np.float32)
    threshold = rng.standard_normal(11, np.float32)
    actual = WinogradKernel(kernel).correlate(maps, 1, threshold)
    np.testing.assert_allclose(actual, np.maximum(correlate_directly(maps, kernel) - threshold, 0), atol=1e-3)
