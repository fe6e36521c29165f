"""`striate reconstruct`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from synthesis_support import create_clip, fit_model, load_color_image

import striate
from striate.cli import main

RGB = load_color_image()[20:44, 60:92]
GREY = RGB[..., 1]
MASK = np.random.default_rng(0).random(GREY.shape) < 0.6
GDAL_NODATA = 42113


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(GREY).save("photo.png")
    Image.fromarray(MASK).save("mask.png")
    striate.save(fit_model("sparse-coding"), "model.npz")
    return fit_model("sparse-coding")


def run_command(*arguments):
    return main(["reconstruct", "model.npz", *arguments])


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("options", "keywords"), [([], {}), (["--stride", "5"], {"stride": 5}), (["--mask", "mask.png"], {"mask": MASK})]
)
def test_output_equals_python(options, keywords, model):
    rgba = np.dstack([RGB, GREY[::-1]])
    Image.fromarray(rgba).save("rgba.png")
    assert run_command("rgba.png", "out.png", *options) == 0
    np.testing.assert_array_equal(read_pixels("out.png"), model.reconstruct(rgba, **keywords))


def test_pretrained_model_is_selected_by_name():
    assert main(["reconstruct", "hsbl", "photo.png", "out.png", "--mask", "mask.png"]) == 0
    np.testing.assert_array_equal(read_pixels("out.png"), striate.load_pretrained("hsbl").reconstruct(GREY, MASK))


def test_hyperstack_keeps_its_axes_and_depth(model):
    stack = 200 * np.uint16(np.moveaxis(create_clip(RGB, 2), -1, 1))
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    assert run_command("stack.tif", "out.tif") == 0
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.series[0].dtype) == ("TCYX", np.uint16)
        np.testing.assert_array_equal(file.asarray()[1, 2], model.reconstruct(stack[1, 2]))


def test_space_time_model_takes_a_stack_as_a_clip(capsys):
    model = fit_model("subspace-ica", n_frames=3)
    striate.save(model, "model.npz")
    clip = create_clip(GREY, 5)
    tifffile.imwrite("clip.tif", clip, photometric="minisblack")
    assert run_command("clip.tif", "out.tif") == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif"), model.reconstruct(clip))
    assert run_command("photo.png", "out.png") == 2
    assert "requires a stack with a T axis" in capsys.readouterr().err


@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_mask_applies_to_the_upright_image(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY).save("rotated.png", exif=exif)
    upright = read_pixels("rotated.png")
    mask = np.ones(upright.shape, bool)
    mask[2:8, 3:12] = False
    Image.fromarray(mask).save("mask.png")
    assert run_command("rotated.png", "out.png", "--mask", "mask.png") == 0
    is_changed = read_pixels("out.png") != upright
    assert is_changed[~mask].any()
    assert not is_changed[mask].any()


@pytest.mark.parametrize("nodata", [np.nan, -9999.0])
def test_invalid_samples_are_kept_without_a_mask_and_inferred_with_one(nodata, model):
    image = np.float32(GREY)
    image[5:9, 5:9] = nodata
    valid = image >= 0
    tags = [] if np.isnan(nodata) else [(GDAL_NODATA, "s", 0, "-9999", True)]
    tifffile.imwrite("holes.tif", image, extratags=tags)
    assert run_command("holes.tif", "rebuilt.tif") == 0
    expected = np.where(valid, model.reconstruct(model.reconstruct(image, valid)), image)
    np.testing.assert_array_equal(tifffile.imread("rebuilt.tif"), expected)
    assert run_command("holes.tif", "filled.tif", "--mask", "mask.png") == 0
    np.testing.assert_array_equal(tifffile.imread("filled.tif"), model.reconstruct(image, valid & MASK))


def test_directory_lists_failed_files_and_resumes(capsys):
    Path("in/sub").mkdir(parents=True)
    for path, pixels in {"in/sub/a.png": GREY, "in/small.png": GREY[:10], "in/mask.png": MASK}.items():
        Image.fromarray(pixels).save(path)
    assert run_command("in", "out", "--mask", "in/mask.png") == 2
    assert "small.png cannot be reconstructed: --mask must have" in capsys.readouterr().err
    assert list(Path("out").rglob("*.png")) == [Path("out/sub/a.png")]
    Path("in/small.png").unlink()
    assert run_command("in", "out", "--mask", "in/mask.png", "--resume") == 0
    assert "Kept 1 existing" in capsys.readouterr().err
    Image.fromarray(~MASK).save("in/mask.png")
    assert run_command("in", "out", "--mask", "in/mask.png", "--resume") == 2
    assert "other inputs or settings" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photo.png", "black.png"], "--overwrite"),
        (["photo.png", "photo.png", "--overwrite"], "photo.png"),
        (["photo.png", "model.npz", "--overwrite"], "model.npz"),
        (["photo.png", "mask.png", "--mask", "mask.png", "--overwrite"], "mask.png"),
        (["absent.png", "out.png"], "absent.png"),
        (["photo.png", "out.png", "--mask", "absent.png"], "absent.png"),
        (["photo.png", "out.png", "--mask", "black.png"], "white at valid pixels"),
        (["photo.png", "out.png", "--stride", "9"], "--stride must be <= the patch size 5"),
        (["photo.png", "out.png", "--jobs", "0"], "--jobs must be"),
        (["photo.png", "out.png", "--float"], "write a .tif"),
    ],
)
def test_refused_input_changes_no_file(arguments, message, capsys):
    Image.fromarray(0 * GREY).save("black.png")
    expected = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_command(*arguments) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected
