"""Reports on colour and space-time models, from planted units and from small fits."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import striate
from striate.cli import main
from striate.physiology.stimuli import sample_gabors

COLORS = np.array([[1, 1, 1], [1, 1, 1], [1, -1, 0], [-1, -1, 2]])


def get_sections(page):
    return {section.name: section for section in page.sections}


def create_color_filters(size):
    return sample_gabors(4, size)[..., None] * COLORS[:, None, None]


@pytest.fixture(scope="module")
def videos(photographs):
    """Two textures that drift to the right by one pixel per frame."""
    return [np.array([np.roll(image[:48, 100:148], shift, axis=1) for shift in range(6)]) for image in photographs[5:7]]


@pytest.fixture(scope="module")
def video_model(videos):
    estimator = striate.OuterProduct(16, 3, max_shift=0, batch_size=200, n_steps=30, random_state=0)
    return striate.ImageModel(estimator, 5, n_frames=3).fit(videos[:1])


def test_color_filters_are_drawn_and_classified():
    filters = create_color_filters(7)
    study = striate.study_model(np.moveaxis(filters, -1, 1))
    page = striate.model_page(study)
    sections = get_sections(page)
    assert study.to_table()["color_classes"].tolist() == ["luminance", "luminance", "colour", "colour"]
    assert study.units.tuning.peak[2:].max() < 1e-5 * study.units.tuning.peak[:2].min()
    assert page.lead[0].startswith("Of 4 units, 50% respond at least twice as much to a chromatic grating")
    assert "It covers 2 of 4." in sections["tuning"].caption
    np.testing.assert_array_equal(study.grey_static_units.tuning.orientation, study.units.tuning.orientation[:2])
    assert study.images.description == "4 built-in photographs"
    drawn = sections["filters"].create_figure().axes[0].images[0].get_array()[:7, 16:23]
    np.testing.assert_allclose(drawn / 127.5 - 1, filters[2] / np.abs(filters[2]).max(), atol=0.01)


def test_measure_reads_three_by_three_filters_in_either_order(tmp_path, capsys):
    np.save(tmp_path / "last.npy", create_color_filters(3))
    arguments = ["measure", str(tmp_path / "last.npy"), "--out", str(tmp_path / "page.html"), "--csv", str(tmp_path)]
    assert main([*arguments, "--axes", "NYXC"]) == 0
    assert "read as NCYX" not in capsys.readouterr().err
    assert "A Gabor has nine parameters" in (tmp_path / "page.html").read_text(encoding="utf-8")
    classes = np.genfromtxt(tmp_path / "color.csv", delimiter=",", names=True, dtype=None, encoding="utf-8-sig")[
        "classes"
    ]
    assert classes.tolist() == ["luminance", "luminance", "colour", "colour"]


def test_model_of_rightward_motion_prefers_it(video_model, videos):
    study = striate.study_model(video_model, videos)
    assert study.images.description == "1 held-out video segment"
    assert study.best_patches.patches.shape == (3, 6, 3, 5, 5)
    assert np.mean(np.cos(study.motion["basis images"].preferred_direction) > 0) > 0.85

    sections = get_sections(striate.model_page(study))
    with Image.open(io.BytesIO(sections["bases"].animation)) as animation:
        animation.seek(2)
        assert animation.n_frames == 3
        drawn = np.asarray(animation)[:5, :5]
    assert np.corrcoef(drawn.ravel(), video_model.basis_images_[0, 2].ravel())[0, 1] > 0.99
    sprites = base64.b64decode(sections["units"].explorer["sprites"].partition(",")[2])
    with Image.open(io.BytesIO(sprites)) as image:
        assert image.size == ((5 + 1 + 6 + 10) * 3 * 5, 3 * 5)


def test_space_time_model_without_videos_omits_natural_patches(video_model):
    page = striate.model_page(striate.study_model(video_model))
    assert "No video was given" in page.subtitle
    assert "motion" in get_sections(page)
    assert "images" not in get_sections(page)
    with pytest.raises(ValueError, match="Region separation requires a model of grey still patches, got 3×5×5"):
        striate.study_model(video_model, photograph=np.eye(50))


def test_models_of_different_formats_are_compared(video_model, videos):
    entries = striate.compare_models({"video": video_model, "colour": create_color_filters(5)}, videos)
    sections = get_sections(striate.comparison_page(entries))
    assert [row[2] for row in sections["comparison"].table.rows] == ["3×5×5", "5×5×3"]
    assert [sections[name].table.rows[0][0] for name in ("motion-findings", "color-findings")] == ["video", "colour"]
