import numpy as np
import pytest

import striate
from striate import Whitener
from striate.images.patch_format import PatchFormat
from striate.images.patch_whitening import fit_patch_whitener


def test_whitening_gives_identity_covariance_and_inverts(rng):
    X = rng.standard_normal((500, 6)) @ rng.standard_normal((6, 6)) + 4
    whitener = Whitener(variance=1).fit(X)
    np.testing.assert_allclose(np.cov(whitener.transform(X).T, bias=True), np.eye(6), atol=1e-9)
    np.testing.assert_allclose(whitener.inverse_transform(whitener.transform(X)), X, atol=1e-9)
    np.testing.assert_allclose(Whitener(variance=1).fit(-X[::-1]).components_, whitener.components_, atol=1e-9)


def test_the_variance_rule_keeps_the_fewest_components_that_reach_it(rng):
    X = rng.standard_normal((20_000, 4)) * np.sqrt([90, 8, 1.5, 0.5])
    assert [Whitener(share).fit(X).n_components_ for share in (0.5, 0.95, 0.99)] == [1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_null_directions_are_dropped(dtype, rng):
    X = rng.standard_normal((300, 9)).astype(dtype)
    X -= X.mean(axis=1, keepdims=True)
    assert Whitener(variance=1).fit(X).n_components_ == Whitener(n_components=9).fit(X).n_components_ == 8


def test_too_few_or_constant_rows_are_refused(rng):
    with pytest.raises(ValueError, match="too few for 9 dimensions"):
        Whitener().fit(rng.random((5, 9)))
    with pytest.raises(ValueError, match="do not vary"):
        Whitener().fit(np.full((50, 3), 0.1))


@pytest.mark.parametrize("patch_format", [PatchFormat(6, color=True), PatchFormat(4, color=True, n_frames=3)], ids=str)
def test_colour_and_space_time_patches_are_white_and_keep_their_colour(patch_format):
    scene = striate.sample_images(color=True)[3]
    clip = np.stack([scene[:, index : index + 400] for index in range(3)])
    patches = striate.sample_patches(clip, patch_format.size, 4000, 0, color=True, n_frames=patch_format.n_frames)
    whitener = fit_patch_whitener(striate.Whitener(), patches, patch_format)
    rows = patches.reshape(4000, -1).astype(float)
    white = whitener.transform(rows)
    identity = np.eye(whitener.n_components_)
    np.testing.assert_allclose(white.T @ white / 4000, identity, atol=1e-4)
    np.testing.assert_allclose(whitener.components_ @ whitener.components_.T, identity, atol=1e-10)

    def compute_lost_chroma(whitener):
        residual = rows - whitener.inverse_transform(whitener.transform(rows))
        return residual.reshape(-1, 3).var(axis=1).sum() / rows.reshape(-1, 3).var(axis=1).sum()

    assert compute_lost_chroma(whitener) < 0.6 * compute_lost_chroma(striate.Whitener(center=False).fit(rows))
