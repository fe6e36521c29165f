import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from striate import separate_regions
from striate.evaluation.regions import find_texture_regions

PIXELS = {"pixels": np.asarray}


def compute_spectra(patches):
    return np.abs(np.fft.rfft2(patches))


def test_textures_are_separated_by_energy_and_not_by_pixels(rng):
    quarters = [gaussian_filter(rng.standard_normal((100, 100)), sigma) for sigma in (0, 1.5, (0, 2), (2, 0))]
    separation = separate_regions(np.block([quarters[:2], quarters[2:]]), PIXELS | {"spectrum": compute_spectra}, 8)
    assert separation.accuracy["spectrum"] > 0.9
    assert separation.accuracy["pixels"] < 0.4
    assert separation.projections["spectrum"].shape == (2000, 2)


def test_no_patch_leaks_between_training_and_test(rng):
    """Regions of one white noise differ only in their pixel values, which LDA would memorise."""
    regions = [(0, 0, 20, 10), (30, 5, 10, 20)]
    accuracies = [separate_regions(rng.random((40, 40)), PIXELS, 8, regions).accuracy["pixels"] for _ in range(8)]
    assert np.mean(accuracies) < 0.7


def test_equalization_removes_mean_and_contrast_as_cues(rng):
    image = rng.standard_normal((100, 200)) * np.repeat([1, 4], 100) + np.repeat([0, 9], 100)
    arguments = image, {"spectrum": compute_spectra}, 6, [(0, 0, 100, 100), (100, 0, 100, 100)]
    assert separate_regions(*arguments).accuracy["spectrum"] > 0.99
    assert separate_regions(*arguments, equalize=True).accuracy["spectrum"] < 0.6


def test_texture_regions_ignore_contrast_and_find_the_distinct_tiles(rng):
    sigmas = {1: 1.5, 6: (0, 2), 11: (2, 0)}
    tiles = [gaussian_filter(rng.standard_normal((60, 60)), sigmas.get(index, 0)) for index in range(16)]
    image = np.block([[tiles[4 * row + column] * (1 + column) + row for column in range(4)] for row in range(4)])
    regions = find_texture_regions(image, 12)
    assert {region.y // 60 * 4 + region.x // 60 for region in regions} > set(sigmas)
    separation = separate_regions(image, {"spectrum": compute_spectra}, 12, regions, equalize=True)
    assert separation.accuracy["spectrum"] > 0.9


def test_flat_image_is_at_chance():
    assert separate_regions(np.ones((40, 40)), PIXELS, 4).accuracy["pixels"] == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("second", [[], [(30, 0, 20, 20)], [(0, 0, 9, 9)], [(-1, 0, 20, 20)], [(0, 0, 20)]])
def test_invalid_regions_raise_value_error(second, rng):
    with pytest.raises(ValueError, match=r"(?i)region"):
        separate_regions(rng.random((40, 40)), PIXELS, 8, [(0, 0, 20, 20), *second])
