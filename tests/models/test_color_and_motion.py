import numpy as np
import pytest
from scipy.io import loadmat
from sklearn.model_selection import GridSearchCV
from support import normalize_rows

import striate
from striate.models.registry import MODELS
from striate.training import Step

COLORS = normalize_rows(np.array([[1.0, 1, 1], [1, -1, 0], [1, 1, -2]]))


def mix_sources(bases, rng, count=3000):
    """Return images as large as a patch, each a sum of `bases` with sparse coefficients."""
    return np.tensordot(rng.laplace(size=(count, len(bases))) ** 3, bases, axes=1)


def compute_best_cosines(planted, learned):
    cosines = normalize_rows(planted.reshape(len(planted), -1)) @ normalize_rows(learned.reshape(len(learned), -1)).T
    return np.abs(cosines).max(axis=1)


@pytest.fixture(scope="module")
def clip():
    scene = striate.sample_images(color=True)[0]
    return np.stack([scene[100:130, 180 + index : 214 + index] for index in range(7)])


@pytest.fixture(scope="module", params=[(True, 1), (False, 2), (True, 3)], ids=["colour", "frames", "both"])
def model_and_input(request, clip):
    color, n_frames = request.param
    estimator = striate.OuterProduct(12, 3, max_shift=1, batch_size=50, n_steps=6, random_state=0)
    images = clip if n_frames > 1 else clip[0]
    return striate.ImageModel(estimator, 3, color=color, n_frames=n_frames).fit([images]), images


def test_opponent_sources_with_under_one_percent_of_the_variance_are_recovered(rng):
    patterns = rng.standard_normal((9, 4, 4, 1))
    patterns -= patterns.mean(axis=(1, 2), keepdims=True)
    bases = patterns * np.repeat(COLORS * [[1], [0.03], [0.03]], 3, axis=0)[:, None, None]
    tiles = mix_sources(bases, rng, 2000)
    assert striate.Whitener(center=False).fit(tiles.reshape(len(tiles), -1)).n_components_ == 3
    model = striate.ImageModel(striate.ICA(n_steps=100, random_state=0), 4, color=True).fit(tiles)
    assert model.basis_images_.shape == (9, 4, 4, 3)
    assert compute_best_cosines(bases, model.basis_images_).min() > 0.95


def test_moving_sources_are_recovered_with_their_directions(rng):
    time, row, column = np.indices((3, 4, 4))
    bases = np.array([np.cos(np.pi / 2 * (axis - speed * time)) for axis in (row, column) for speed in (-1, 1)])
    clips = mix_sources(bases, rng, 1500)
    model = striate.ImageModel(striate.ICA(n_steps=100, random_state=0), 4, n_frames=3).fit(clips[..., None])
    assert model.basis_images_.shape == (4, 3, 4, 4)
    assert compute_best_cosines(bases, model.basis_images_).min() > 0.95


def test_filters_give_the_linear_responses_and_ignore_the_mean_of_each_channel(model_and_input, rng):
    model, images = model_and_input
    patches = model.sample_patches([images], 20, 0)
    rows = patches.reshape(20, -1) @ model.filter_images_.reshape(12, -1).T
    actual = model.transform(patches, "linear")
    np.testing.assert_allclose(normalize_rows(actual), normalize_rows(rows), atol=1e-4)
    uniform = np.broadcast_to([0.2, 5, -1] if model.color else 3, (1, *model.patch_shape))
    assert not model.transform(uniform).any()
    np.testing.assert_allclose(model.transform(patches + uniform, "linear"), actual, atol=1e-3)
    with pytest.raises(ValueError, match=rf"patches must have shape \(n, {model.patch_shape[0]}, 3, 3"):
        model.transform(rng.random((2, 3, 3)))


@pytest.mark.parametrize("standardize", [True, False])
def test_maps_are_the_responses_to_each_patch(standardize, model_and_input):
    model, images = model_and_input
    values = images if model.color else images @ [0.299, 0.587, 0.114]
    values = (values - values.mean()) / values.std() if standardize else values
    maps = model.encode(images, 2, "linear", standardize)
    assert maps.shape == (*([8 - model.n_frames] if model.n_frames > 1 else []), 14, 16, 12)
    patch = values[3 : 3 + model.n_frames, 8:11, 10:13] if model.n_frames > 1 else values[8:11, 10:13]
    actual = maps[3, 4, 5] if model.n_frames > 1 else maps[4, 5]
    np.testing.assert_allclose(actual, model.transform(patch[None], "linear")[0], atol=1e-3)


def test_saving_and_exporting_keep_the_axes(model_and_input, tmp_path):
    model, images = model_and_input
    striate.save(model, tmp_path / "model.npz")
    loaded = striate.load(tmp_path / "model.npz")
    striate.export_maps(loaded, images, tmp_path / "maps.npy", stride=3)
    np.testing.assert_array_equal(np.load(tmp_path / "maps.npy"), model.encode(images, 3))
    assert loaded.find_training_images([images]).all()
    assert not loaded.find_training_images([images[..., ::-1]]).any()
    striate.export_model(loaded, tmp_path / "model.mat")
    exported = loadmat(tmp_path / "model.mat")["basis_images"][..., 5]
    np.testing.assert_array_equal(
        np.moveaxis(exported, -1, 0) if model.n_frames > 1 else exported, model.basis_images_[5]
    )


def test_a_space_time_model_refuses_to_encode_anything_but_one_clip(clip):
    model = striate.ImageModel(striate.SparseCoding(8, n_steps=2, batch_size=20), 3, n_frames=3).fit(clip)
    for invalid in (clip[0], clip[:2], [clip, clip]):
        with pytest.raises(ValueError, match="n_frames=3 encodes one clip"):
            model.encode(invalid)
    with pytest.raises(ValueError, match="every image is grey"):
        model.set_params(color=True).fit(clip.mean(axis=3))


def test_frame_views_are_successive_frames_at_one_position(rng):
    clip = rng.random((9, 9)) * np.cumprod(np.full(5, -1.0))[:, None, None]  # The sign alternates.
    model = striate.ImageModel(striate.OuterProduct(8, 2, n_steps=6, batch_size=30), 3, frame_views=4).fit(clip)
    source = model._build_source(clip, 0)
    first, *_, joint = model.estimator.build_stages(source.n_features)
    assert source.draw_shard(Step(0, 0, first, 0, 1, 0.0), 0, slice(0, 7)).shape[1] == 1
    views = source.draw_shard(Step(0, 0, joint, 0, 1, 0.0), 0, slice(0, 7))
    np.testing.assert_allclose(views, views[:, :1] * [[1], [-1], [1], [-1]], atol=1e-4)
    assert model.encode(clip[0]).shape == (7, 7, 2)
    with pytest.raises(ValueError, match="frame_views=4 requires the outer-product model, got ICA"):
        model.set_params(estimator=striate.ICA()).fit(clip)


@pytest.mark.parametrize("name", MODELS)
def test_presets_shrink_colour_and_space_time_patches(name):
    sizes = [striate.ImageModel.preset(name, "default", *form).patch_size for form in ((), (True,), (False, 4))]
    assert sizes[0] > sizes[1] > sizes[2]


@pytest.mark.parametrize("form", ["arrays", "stack", "paths", "image set"])
def test_grid_search_scores_held_out_images(form, photographs, tmp_path):
    images = [photographs[0][60 * index : 60 * index + 40, :40] for index in range(4)]
    paths = [tmp_path / f"{index}.npy" for index in range(4)]
    for path, image in zip(paths, images, strict=True):
        np.save(path, image)
    inputs = {
        "arrays": [image[index:] for index, image in enumerate(images)],
        "stack": np.stack(images),
        "paths": paths,
        "image set": striate.read_images(tmp_path),
    }
    model = striate.ImageModel(striate.SparseCoding(n_steps=10, batch_size=100, random_state=0), 3)
    search = GridSearchCV(model, {"estimator__n_bases": [1, 12]}, cv=2, refit=False, error_score="raise")
    assert search.fit(inputs[form]).best_params_ == {"estimator__n_bases": 12}
