import numpy as np
import pytest
from scipy.io import savemat

from striate.io.filter_axes import arrange_filters
from striate.io.filters import read_filters


def create_stack(size, n_frames=1):
    return np.random.default_rng(0).standard_normal((6, n_frames, size, size, 3))


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 1, 2, 3), (1, 2, 3, 0)], ids=["PyTorch", "last", "Keras"])
def test_color_layouts_give_the_same_stack(order):
    expected = create_stack(5)
    np.testing.assert_array_equal(arrange_filters(expected[:, 0].transpose(order)), expected)


def test_ambiguous_shape_is_read_in_pytorch_order_with_a_warning():
    expected = create_stack(3)
    with pytest.warns(UserWarning, match="read as NCYX.*axes='NYXC'"):
        np.testing.assert_array_equal(arrange_filters(expected[:, 0].transpose(0, 3, 1, 2)), expected)
    np.testing.assert_array_equal(arrange_filters(expected[:, 0], "nyxc"), expected)


def test_frames_are_read_from_five_axes_or_from_axes():
    expected = create_stack(5, n_frames=4)
    np.testing.assert_array_equal(arrange_filters(expected.transpose(0, 4, 1, 2, 3)), expected)
    np.testing.assert_array_equal(arrange_filters(expected[..., 0], "NTYX"), expected[..., :1])


@pytest.mark.parametrize(
    ("shape", "axes", "message"),
    [
        ((64, 64, 3, 3), None, "axes='NTYX'"),
        ((6, 4, 5, 5), None, "axes='NTYX'"),
        ((6, 4, 5, 5), "NCYX", "1 or 3 channels"),
        ((6, 5, 5), "NYY", "each once"),
    ],
)
def test_invalid_layout_raises_value_error(shape, axes, message):
    with pytest.raises(ValueError, match=message):
        arrange_filters(np.ones(shape), axes)


def test_matlab_file_has_the_filters_last(tmp_path):
    expected = create_stack(3)
    savemat(tmp_path / "filters.mat", {"weights": expected[:, 0].transpose(1, 2, 3, 0), "bias": np.ones(6)})
    np.testing.assert_array_equal(read_filters(tmp_path / "filters.mat"), expected)
