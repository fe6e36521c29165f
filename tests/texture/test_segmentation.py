import numpy as np
import pytest
from matplotlib.figure import Figure
from skimage import data

import striate
from striate.exceptions import InvalidInputError
from striate.figures.segmentation import plot_segmentation

NAMES = np.array(["brick", "grass", "gravel"])


def compose_textures(indices):
    """Fill each region of `indices` from rows of the photographs that the classifier was not trained on."""
    height, width = indices.shape
    return np.choose(indices, [getattr(data, name)()[-height:, :width] for name in NAMES])


def build_layouts():
    rows, columns = np.indices((281, 303))
    return {
        "quadrants": np.array([[0, 1], [2, 0]])[rows // 150, (columns > 135).astype(int)],
        "disc": np.where(np.hypot(rows - 140, columns - 160) < 85, 1, 2),
        "diagonal bands": (rows + columns) // 200,
    }


@pytest.mark.parametrize("layout", build_layouts())
def test_regions_are_recovered(classifier, layout):
    indices = build_layouts()[layout]
    assert np.mean(classifier.segment(compose_textures(indices)) == NAMES[indices]) > 0.93


@pytest.mark.parametrize(
    ("shape", "window_size"), [((5, 5), 64), ((7, 150), 64), ((99, 70), 16), ((90, 90), 50), ((90, 90), 500)]
)
def test_every_pixel_gets_a_class_at_any_size(classifier, shape, window_size):
    labels = classifier.segment(data.grass()[: shape[0], : shape[1]], window_size)
    assert labels.shape == shape
    assert np.isin(labels, NAMES).all()


@pytest.mark.parametrize("unknown_label", ["not a trained texture", -1])
def test_blank_region_gets_the_unknown_label(classifier, unknown_label):
    image = data.gravel()[-160:, :300].copy()
    image[:, 150:] = 255
    labels = classifier.segment(image, unknown_label=unknown_label)
    assert (labels[:, :140] == "gravel").all()
    assert (labels[:, 160:] == unknown_label).all()


def test_color_segments_tints_of_one_texture(texture_model):
    tints = np.array([[1, 0.9, 0.9], [0.9, 0.9, 1]])
    swatches = [data.grass()[:80, left : left + 80, None] * tint for tint in tints for left in (0, 100, 200)]
    classifier = striate.TextureClassifier(texture_model, color=True).fit(swatches, [0, 0, 0, 1, 1, 1])
    expected = (np.indices((120, 200))[1] >= 110).astype(int)
    assert np.mean(classifier.segment(data.grass()[-120:, :200, None] * tints[expected]) == expected) > 0.97


def test_invalid_arguments_raise(classifier):
    with pytest.raises(InvalidInputError, match="window_size must be an integer >= 16, got 8"):
        classifier.segment(np.eye(30), window_size=8)
    with pytest.raises(InvalidInputError, match="single image, got 2"):
        classifier.segment(np.zeros((2, 30, 30)))


@pytest.mark.parametrize("label_count", [2, 12])
def test_map_colors_match_the_legend(label_count):
    names = [f"${index}$" for index in range(label_count)]
    indices = np.tile(np.arange(label_count)[::-1], (3, 1))
    ax = Figure().subplots()
    plot_segmentation(ax, np.zeros((3, label_count, 3)), indices, names)
    legend = ax.get_legend()
    colors = np.array([patch.get_facecolor() for patch in legend.get_patches()])
    assert [text.get_text() for text in legend.texts] == names
    assert not any(text.get_parse_math() for text in legend.texts)
    assert len(np.unique(colors, axis=0)) == label_count
    np.testing.assert_allclose(ax.images[1].get_array(), colors[indices])
