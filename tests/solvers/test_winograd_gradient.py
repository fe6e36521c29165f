import pytest

from striate.solvers.convolution import correlate

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("shape", [(2, 7, 10, 5), (1, 8, 4, 16), (3, 1, 2, 9)])
def test_values_and_gradients_equal_direct_convolution(shape):
    from striate.solvers.winograd_gradient import WinogradCorrelation

    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(size, generator=generator, requires_grad=True) for size in (shape, (11, 3, 3, shape[3]))]
    gradient = torch.randn((*shape[:3], 11), generator=generator)
    actual, expected = (
        (result, *torch.autograd.grad(result, inputs, gradient))
        for result in (WinogradCorrelation.apply(*inputs), correlate(*inputs))
    )
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=0)
