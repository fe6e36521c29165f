import pickle
import struct
from io import BytesIO

import h5py
import numpy as np
import pytest
import tifffile
from file_support import (
    build_cell_array,
    build_exif,
    read_records,
    write_frames,
    write_mat73,
    write_narrow_double_mat,
    write_ome_set,
    write_png,
    write_png_rows,
    write_with_pillow,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin
from scipy.io import savemat

import striate
from striate import read_image, read_images
from striate.exceptions import InputError
from striate.io.axes import infer_axes
from striate.io.filters import read_filters
from striate.io.formats import base

LUMA = [0.299, 0.587, 0.114]
GREY = np.random.default_rng(0).integers(0, 256, (24, 31), dtype=np.uint8)
COLOR = np.random.default_rng(1).integers(0, 256, (24, 31, 3), dtype=np.uint8)
COLOR_16 = np.random.default_rng(2).integers(0, 65536, (24, 31, 3), dtype=np.uint16)
RAMP = np.arange(256, dtype=np.uint16) * 257


def write_reversed_palette(path, pixels):
    image = Image.fromarray(255 - pixels).convert("P")
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(path)


WRITERS = {
    "a.png": write_png,
    "upper.PNG": write_png,
    "png.JPEG": write_png,
    "16-bit.png": lambda path, p: write_png(path, p * np.uint16(257)),
    "alpha.png": lambda path, p: write_png(path, np.dstack([p, GREY[::-1]])),
    "a.tif": tifffile.imwrite,
    "tiff.png": tifffile.imwrite,
    "big-endian.TIFF": lambda path, p: tifffile.imwrite(path, p * np.uint16(257), byteorder=">"),
    "lzw.tif": lambda path, p: tifffile.imwrite(path, p, compression="lzw", tile=(16, 16)),
    "float.tif": lambda path, p: tifffile.imwrite(path, p / 255, photometric="rgb" if p.ndim == 3 else None),
    "rotated.tif": lambda path, p: tifffile.imwrite(path, np.rot90(p), extratags=[(274, "H", 1, 6)]),
    "a.bmp": write_with_pillow,
    "a.ppm": write_with_pillow,
    "a.webp": lambda path, p: write_with_pillow(path, p, lossless=True),
    "a.npy": np.save,
    "int64.npy": lambda path, p: np.save(path, np.asfortranarray(p.astype(">i8"))),
    "a.npz": lambda path, p: np.savez_compressed(path, picture=p, labels=np.arange(9)),
    "objects.npz": lambda path, p: np.savez(path, picture=p, settings=np.array([{}], object)),
    "a.mat": lambda path, p: savemat(path, {"X": p, "map": np.ones((256, 3)), "note": "text"}),
    "struct.mat": lambda path, p: savemat(path, {"s": {"id": 4, "picture": p}}, do_compression=True),
    "v73.mat": lambda path, p: write_mat73(path, X=p, note="text"),
    "struct-v73.mat": lambda path, p: write_mat73(path, s={"picture": p}),
}
GREY_WRITERS = {
    "palette.png": write_reversed_palette,
    "palette.bmp": write_reversed_palette,
    "pillow-palette.tif": write_reversed_palette,
    "as-color.png": lambda path, p: write_png(path, np.dstack([p] * 3)),
    "white.tif": lambda path, p: tifffile.imwrite(path, 255 - p, photometric="miniswhite"),
    "palette.tif": lambda path, p: tifffile.imwrite(path, 255 - p, colormap=np.tile(RAMP[::-1], (3, 1))),
    "16-bit.pgm": lambda path, p: path.write_bytes(b"P5 #x\n31 24 65535\n" + RAMP[p].astype(">u2").tobytes()),
    "v4.mat": lambda path, p: savemat(path, {"X": p / 255}, format="4"),
}
COLOR_WRITERS = {
    "planar.tif": lambda path, p: tifffile.imwrite(path, np.moveaxis(p, 2, 0), photometric="rgb", planarconfig=2),
    "cmyk.tif": lambda path, p: tifffile.imwrite(path, np.dstack([255 - p, 0 * GREY]), photometric="separated"),
    "bands.tif": lambda path, p: tifffile.imwrite(path, np.dstack([p, p]), photometric="rgb", extrasamples=[0] * 3),
    "plain.ppm": lambda path, p: path.write_text("P3 31 24 255\n" + " ".join(map(str, p.ravel()))),
}


@pytest.mark.parametrize(
    ("name", "is_color"),
    [*((name, False) for name in WRITERS | GREY_WRITERS), *((name, True) for name in WRITERS | COLOR_WRITERS)],
)
def test_every_lossless_form_gives_the_same_array(name, is_color, tmp_path):
    (WRITERS | GREY_WRITERS | COLOR_WRITERS)[name](tmp_path / name, COLOR if is_color else GREY)
    image = read_image(tmp_path / name)
    assert image.dtype == np.float32
    np.testing.assert_array_equal(image, np.float32((COLOR @ LUMA if is_color else GREY) / 255))
    expected_rgb = COLOR if is_color else np.dstack([GREY] * 3)
    np.testing.assert_array_equal(read_image(tmp_path / name, color=True), np.float32(expected_rgb / 255))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_sixteen_bit_color_keeps_its_depth(name, tmp_path):
    writers = WRITERS | {"a.ppm": lambda path, p: path.write_bytes(b"P6 31 24 65535\n" + p.astype(">u2").tobytes())}
    writers[name](tmp_path / name, COLOR_16)
    np.testing.assert_allclose(read_image(tmp_path / name), COLOR_16 @ LUMA / 65535, atol=1e-7)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pbm", "a.bmp"])
def test_bilevel_images_read_as_zero_and_one(name, tmp_path):
    write_with_pillow(tmp_path / name, GREY > 127)
    np.testing.assert_array_equal(read_image(tmp_path / name), GREY > 127)


def test_odd_depths_are_stored_unscaled_and_read_scaled(tmp_path):
    write_png_rows(tmp_path / "4.png", 4, 1, 4, b"\x00\x05\xaf")
    tifffile.imwrite(tmp_path / "4.tif", np.uint8([[0, 5, 10, 15]]), bitspersample=4)
    tifffile.imwrite(tmp_path / "12.tif", np.uint16([[0, 1365, 2730, 4095]]), bitspersample=12)
    (tmp_path / "999.pgm").write_text("P2 4 1 999\n0 333 666 999")
    for name, max_value in {"4.png": 15, "4.tif": 15, "12.tif": 4095, "999.pgm": 999}.items():
        [record] = read_records(tmp_path / name)
        assert record.value_range == (0, max_value)
        np.testing.assert_array_equal(record.pixels, [np.arange(4) * max_value // 3])
        np.testing.assert_allclose(read_image(tmp_path / name), [[0, 1 / 3, 2 / 3, 1]])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(suffix, orientation, tmp_path):
    path = tmp_path / f"a{suffix}"
    write_with_pillow(path, COLOR, exif=build_exif(orientation))
    with Image.open(path) as image:
        np.testing.assert_allclose(read_image(path), np.asarray(ImageOps.exif_transpose(image)) @ LUMA / 255, atol=1e-6)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("exif", [b"garbage", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff\x01\x12"])
def test_malformed_exif_is_ignored(suffix, exif, tmp_path):
    write_with_pillow(tmp_path / f"a{suffix}", COLOR, exif=b"Exif\0\0" + exif)
    write_with_pillow(tmp_path / f"b{suffix}", COLOR)
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), read_image(tmp_path / f"b{suffix}"))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_png_with_megabytes_of_text_is_read(is_compressed, tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add_text("Comment", "x" * 9_000_000, zip=is_compressed)
    write_with_pillow(tmp_path / "a.png", GREY, pnginfo=info)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.float32(GREY / 255))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".ppm"])
def test_pillow_size_limit_does_not_apply(suffix, tmp_path, monkeypatch):
    write_with_pillow(tmp_path / f"a{suffix}", COLOR)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_image(tmp_path / f"a{suffix}").shape == GREY.shape


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    ramp = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (16, 1))
    Image.fromarray(ramp).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg"), ramp / 255, atol=0.02)


def test_van_hateren_files_lose_their_side_borders(tmp_path, rng):
    pixels = rng.integers(0, 65536, (1024, 1536)).astype(">u2")
    pixels.tofile(tmp_path / "imk00001.IML")
    np.testing.assert_allclose(read_image(tmp_path / "imk00001.IML"), pixels[:, 2:-2] / 65535, atol=1e-7)


STACK_WRITERS = {
    "a.npy": np.save,
    "n1hw.npy": lambda path, stack: np.save(path, stack[:, None]),
    "nhw1.npy": lambda path, stack: np.save(path, stack[..., None]),
    "a.npz": np.savez,
    "a.tif": lambda path, stack: tifffile.imwrite(path, stack, photometric="minisblack"),
    "zlib.tif": lambda path, stack: tifffile.imwrite(path, stack, photometric="minisblack", compression="zlib"),
    "imagej.tif": lambda path, stack: tifffile.imwrite(path, stack, imagej=True, truncate=True),
    "a.ome.tif": lambda path, stack: tifffile.imwrite(path, stack, photometric="minisblack", compression="lzw"),
    "samples.tif": lambda path, stack: tifffile.imwrite(path, stack, photometric="minisblack", planarconfig=2),
    "volume.tif": lambda path, stack: tifffile.imwrite(
        path, stack, photometric="minisblack", volumetric=True, tile=(16, 16)
    ),
    "pages.tif": write_frames,
    "a.png": write_frames,
    "a.webp": lambda path, stack: write_frames(path, stack, lossless=True),
    "a.pgm": lambda path, stack: path.write_bytes(b"".join(b"P5 17 12 255\n" + plane.tobytes() for plane in stack)),
    "a.mat": lambda path, stack: savemat(path, {"IMAGES": np.moveaxis(stack, 0, -1)}),
    "v73.mat": lambda path, stack: write_mat73(path, IMAGES=np.moveaxis(stack, 0, -1)),
    "cells.mat": lambda path, stack: savemat(path, {"IMAGES": build_cell_array(stack)}, do_compression=True),
    "cell-matrix.mat": lambda path, stack: savemat(
        path, {"IMAGES": np.column_stack([build_cell_array(stack), build_cell_array(["label"] * len(stack))])}
    ),
    "cells-v73.mat": lambda path, stack: write_mat73(path, IMAGES=list(stack)),
}


@pytest.mark.parametrize("count", [2, 4, 5])
@pytest.mark.parametrize("name", STACK_WRITERS)
def test_stacks_give_their_images_in_order(name, count, tmp_path, rng):
    stack = rng.integers(0, 256, (count, 12, 17), dtype=np.uint8)
    STACK_WRITERS[name](tmp_path / name, stack)
    images = read_images(tmp_path / name)
    np.testing.assert_array_equal(list(images), np.float32(stack / 255))
    np.testing.assert_array_equal(list(pickle.loads(pickle.dumps(images[::-1]))), np.float32(stack[::-1] / 255))
    with pytest.raises(ValueError, match=f"holds {count} images"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("disposal", [0, 1, 2])
@pytest.mark.parametrize(("suffix", "blend"), [(".png", 0), (".png", 1), (".webp", 0)])
def test_partial_animation_frames_are_composited_as_by_pillow(suffix, blend, disposal, tmp_path, rng):
    frames = np.repeat(np.dstack([COLOR, np.full_like(GREY, 255)])[None], 4, axis=0)
    for index in range(1, 4):
        frames[index:, 4 * index : 4 * index + 6, 8:20, :3] = rng.integers(0, 256, (6, 12, 3))
    frames[2:, 10:12, 10:12] = 0
    write_frames(tmp_path / f"a{suffix}", frames, lossless=True, disposal=disposal, blend=blend)
    [record] = read_records(tmp_path / f"a{suffix}")
    assert record.axes == "TYXS"
    with Image.open(tmp_path / f"a{suffix}") as image:
        for index, pixels in enumerate(record.pixels):
            image.seek(index)
            np.testing.assert_array_equal(pixels, image)


def test_pages_of_mixed_shapes_keep_their_order(tmp_path):
    shapes = [(32, 48), (48, 32), (32, 48), (48, 32), (16, 24)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for index, shape in enumerate(shapes):
            tiff.write(np.full(shape, index, np.float32), metadata=None)
        tiff.write(np.zeros((8, 12), np.float32), subfiletype=1, metadata=None)
    actual = [(image.shape, image[0, 0]) for image in read_images(tmp_path / "a.tif")]
    assert actual == [(shape, index) for index, shape in enumerate(shapes)]


def test_each_file_of_an_ome_set_gives_its_own_planes(tmp_path, rng):
    planes = rng.integers(0, 256, (4, 9, 8), dtype=np.uint8)
    write_ome_set(tmp_path, planes)
    np.testing.assert_array_equal(list(read_images(tmp_path)), np.float32(planes / 255))


def test_extra_samples_are_images_unless_they_are_alpha(tmp_path):
    pixels = np.dstack([GREY, 255 - GREY])
    for kind, expected in (("unspecified", [GREY, 255 - GREY]), ("assocalpha", [GREY]), ("unassalpha", [GREY])):
        tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack", extrasamples=[kind])
        np.testing.assert_array_equal(list(read_images(tmp_path / "a.tif")), np.float32(np.divide(expected, 255)))


def test_matlab_class_is_the_dtype(tmp_path):
    write_narrow_double_mat(tmp_path / "a.mat", GREY)
    np.testing.assert_array_equal(read_image(tmp_path / "a.mat"), GREY)
    assert read_records(tmp_path / "a.mat")[0].pixels.dtype == np.float64


@pytest.mark.parametrize(
    ("shape", "numpy_axes", "matlab_axes"),
    [
        ((64, 48), "YX", "YX"),
        ((64, 48, 3), "YXS", "YXS"),
        ((64, 48, 4), "YXS", "YXI"),
        ((20, 64, 64), "IYX", "YXI"),
        ((1000, 8, 8), "IYX", "YXI"),
        ((100, 64, 48), "IYX", "YXI"),
        ((96, 96, 5), None, "YXI"),
        ((96, 80, 2), None, "YXI"),
        ((96, 96, 31), None, "YXI"),
        ((7, 64, 48, 3), "IYXS", None),
        ((64, 48, 3, 7), None, "YXSI"),
        ((7, 1, 64, 48), "IQYX", "YQXI"),
        ((2, 3, 2, 64, 64), None, None),
    ],
)
def test_inferred_axes(shape, numpy_axes, matlab_axes):
    assert (infer_axes(shape), infer_axes(shape, matlab=True)) == (numpy_axes, matlab_axes)


def test_ambiguous_axes_are_refused_until_they_are_named(tmp_path, rng):
    cube = rng.random((96, 96, 5), np.float32)
    np.save(tmp_path / "a.npy", cube)
    with pytest.raises(ValueError, match=r"a\.npy.*\(96, 96, 5\).*ambiguous.*axes"):
        read_images(tmp_path)
    np.testing.assert_array_equal(list(read_images(tmp_path, axes="yxc")), np.moveaxis(cube, 2, 0))
    np.testing.assert_array_equal(list(read_images(tmp_path, axes="XYZ")), cube.T)
    for axes, cause in {"YX": "names 2 axes", "YXS": "at most 4", "ZZY": "must contain Y and X", "YXK": "only"}.items():
        with pytest.raises(ValueError, match=cause):
            read_images(tmp_path, axes=axes)


def test_kyoto_files_give_the_mean_of_two_cones(tmp_path, rng):
    cones = {name: rng.random((10, 12)) for name in ("OS", "OM", "OL")}
    savemat(tmp_path / "osLMS.mat", cones)
    np.testing.assert_allclose(read_image(tmp_path / "osLMS.mat"), (cones["OL"] + cones["OM"]) / 2, rtol=1e-6)


def test_several_variables_are_named_and_one_can_be_chosen(tmp_path):
    savemat(tmp_path / "a.mat", {"orig": GREY, "mask": GREY.T})
    with pytest.raises(ValueError, match=r"a\.mat.*orig, mask.*choose one with variable"):
        read_images(tmp_path / "a.mat")
    with pytest.raises(ValueError, match="no images named 'other'"):
        read_images(tmp_path / "a.mat", variable="other")
    assert read_image(tmp_path / "a.mat", variable="mask").shape == GREY.T.shape
    savemat(tmp_path / "b.mat", {"X": GREY})
    assert [image.shape for image in read_images(tmp_path, variable="mask,X")] == [GREY.T.shape, GREY.shape]


def test_filters_are_read_in_the_layout_of_their_format(tmp_path, rng):
    filters = rng.random((3, 6, 6))
    np.savez(tmp_path / "a.npz", filters=filters, history=np.arange(9))
    savemat(tmp_path / "a.mat", {"W": np.moveaxis(filters, 0, -1), "note": "text"})
    write_mat73(tmp_path / "b.mat", W=list(filters))
    for name in ("a.npz", "a.mat", "b.mat"):
        np.testing.assert_array_equal(read_filters(tmp_path / name), filters)


def test_a_file_that_changes_is_read_afresh(tmp_path):
    np.savez(tmp_path / "a.npz", np.zeros((2, 6, 7)))
    images = read_images(tmp_path)
    assert images[1].max() == 0
    np.savez(tmp_path / "a.npz", np.ones((2, 6, 9)))
    np.testing.assert_array_equal(images[1], np.ones((6, 9)))


TRUNCATED_WRITERS = {
    **{name: WRITERS[name] for name in ("a.png", "a.tif", "lzw.tif", "a.bmp", "a.ppm", "a.webp", "a.npy", "a.npz")},
    **{name: WRITERS[name] for name in ("struct.mat", "v73.mat")},
    "a.jpg": write_with_pillow,
    "a.mat": lambda path, p: savemat(path, {"X": p}),
    "plain.ppm": COLOR_WRITERS["plain.ppm"],
    "animated.png": lambda path, p: write_frames(path, [p, ~p, p]),
    "pages.tif": lambda path, p: write_frames(path, [p, ~p, p]),
    "imagej.tif": lambda path, p: tifffile.imwrite(path, np.stack([p] * 9), imagej=True, truncate=True),
    "shaped.tif": lambda path, p: tifffile.imwrite(path, np.stack([p] * 9), truncate=True),
}


@pytest.mark.parametrize("name", TRUNCATED_WRITERS)
def test_a_truncated_file_is_refused_by_name(name, tmp_path):
    path = tmp_path / name
    TRUNCATED_WRITERS[name](path, COLOR)
    data = path.read_bytes()
    for fraction in np.linspace(0, 0.9, 37):
        path.write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(InputError, match=name) as raised:
            list(read_images(path))
        assert isinstance(raised.value, ValueError)
        assert "\n" not in str(raised.value)


def test_a_stack_truncated_between_pages_is_refused(tmp_path):
    write_frames(tmp_path / "a.tif", [GREY] * 6)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        end = tiff.pages[3].offset
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:end])
    with pytest.raises(ValueError, match="truncated"):
        read_images(tmp_path / "a.tif")


@given(
    name=st.sampled_from(["a.png", "a.tif", "a.bmp", "a.ppm", "a.webp", "a.npy", "a.npz", "a.mat", "a.jpg"]),
    fraction=st.floats(0, 1, exclude_max=True),
    flipped_bits=st.integers(1, 255),
)
def test_a_damaged_file_gives_an_image_or_an_error_that_names_it(name, fraction, flipped_bits, tmp_path_factory):
    path = tmp_path_factory.mktemp("damaged") / name
    TRUNCATED_WRITERS[name](path, COLOR[:8, :9])
    data = bytearray(path.read_bytes())
    data[int(fraction * len(data))] ^= flipped_bits
    path.write_bytes(data)
    try:
        outcome = read_image(path)
    except InputError as error:
        outcome = str(error)
    assert str(path) in outcome if isinstance(outcome, str) else np.isfinite(outcome).all()


def test_invalid_files_are_refused_with_their_cause(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_images(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds no image"):
        read_images(tmp_path)
    np.save(tmp_path / "nan.npy", np.full((8, 8), np.nan))
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    (tmp_path / "short.iml").write_bytes(b"\0" * 100)
    for name, cause in {"nan.npy": "NaN", "pickled.npy": "objects", "short.iml": "truncated"}.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)
    (tmp_path / "link.png").symlink_to("absent.png")
    with pytest.raises(FileNotFoundError, match=r"link\.png cannot be opened"):
        read_images(tmp_path)


@pytest.mark.parametrize("name", [*WRITERS, *GREY_WRITERS, "a.jpg"])
def test_the_size_limit_applies_to_the_header_of_every_format(name, tmp_path, monkeypatch):
    (WRITERS | GREY_WRITERS).get(name, write_with_pillow)(tmp_path / name, GREY)
    monkeypatch.setattr(base, "MAX_PIXELS", GREY.size)
    assert len(read_images(tmp_path / name)) == 1
    monkeypatch.setattr(base, "MAX_PIXELS", GREY.size - 1)
    with pytest.raises(ValueError, match=f"{name} declares .* megapixels"):
        read_images(tmp_path / name)


def test_an_oversized_header_is_refused_without_its_pixels(tmp_path):
    write_png_rows(tmp_path / "a.png", 16_000, 16_000, 8, b"")
    (tmp_path / "a.pgm").write_bytes(b"P5 16000 16000 255\n")
    tifffile.imwrite(tmp_path / "a.tif", shape=(16_000, 16_000), dtype="u1")
    buffer = BytesIO()
    write_with_pillow(buffer, GREY, format="JPEG")
    (tmp_path / "a.jpg").write_bytes(
        buffer.getvalue().replace(b"\x08\0\x18\0\x1f", b"\x08" + struct.pack(">H", 16_000) * 2)
    )
    write_mat73(tmp_path / "a.mat")
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        file.create_dataset("X", (16_000, 16_000), "f8", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"{path.name} declares 256 megapixels"):
            read_images(path)


def test_the_sample_photographs_are_installed():
    assert [image.ndim for image in striate.sample_images()] == [2] * 8
