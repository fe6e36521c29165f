import struct
import zlib
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from file_support import PROFILE, build_exif, read_records, write_frames, write_png_rows, write_with_pillow
from PIL import Image
from scipy.io import loadmat

from striate import read_image
from striate.io.image_files import open_image_file, plan_output, write_records
from striate.io.record import ImageRecord

DTYPES = ["u1", "u2", ">u2", "i2", "f4", "f8"]
# The sample counts that each format must accept for one plane, by dtype. It must refuse every other combination.
SUPPORTED = {
    ".png": dict.fromkeys(["u1", "u2", ">u2"], (1, 2, 3, 4)),
    ".pnm": dict.fromkeys(["u1", "u2", ">u2"], (1, 3)),
    ".bmp": {"u1": (1, 3)},
    ".jpg": {"u1": (1, 3)},
    ".webp": {"u1": (3, 4)},
    ".tif": dict.fromkeys(DTYPES, (1, 2, 3, 4)),
    ".npy": dict.fromkeys(DTYPES, (1, 3, 4)),
    ".npz": dict.fromkeys(DTYPES, (1, 3, 4)),
    ".mat": dict.fromkeys(DTYPES, (1, 3)),
    ".iml": {},
}
GREY = np.random.default_rng(0).integers(0, 256, (18, 21), dtype=np.uint8)
COLOR = np.random.default_rng(1).integers(0, 256, (18, 21, 3), dtype=np.uint8)


def copy_with_pixels(source, change):
    """Write a copy of `source` whose pixels are `change(pixels)`, and return its path and the expected records."""
    plan = plan_output(source.with_name(f"copy-{source.name}"), open_image_file(source))
    records = [replace(record, pixels=change(record.pixels)) for record in plan.records]
    plan.write(records)
    return plan.path, records


def convert_file(source, suffix, as_float=False):
    plan = plan_output(source.with_name(f"converted{suffix}"), open_image_file(source), as_float)
    plan.write(plan.records)
    return plan.path


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("suffix", SUPPORTED)
def test_a_format_accepts_exactly_the_planes_that_it_can_hold(suffix, dtype, tmp_path, rng):
    for sample_count in (1, 2, 3, 4):
        path = tmp_path / f"{sample_count}{suffix}"
        pixels = rng.integers(2**16, size=(7, 9, sample_count)).astype(dtype).squeeze()
        if sample_count not in SUPPORTED[suffix].get(dtype, ()):
            with pytest.raises(ValueError, match=f"{path.name} cannot hold"):
                write_records(path, [ImageRecord.from_array(pixels)])
            assert not path.exists()
            continue
        write_records(path, [ImageRecord.from_array(pixels)])
        [record] = read_records(path)
        assert record.pixels.dtype.name == pixels.dtype.name
        np.testing.assert_allclose(record.pixels, pixels, atol=20 if suffix == ".jpg" else 0)


@pytest.mark.parametrize("suffix", SUPPORTED)
@pytest.mark.parametrize(
    ("axes", "shape", "supported_suffixes"),
    [
        ("ZYX", (5, 7, 9), ".tif .npy .npz .mat"),
        ("ZYX", (3, 7, 9), ".tif .npy .npz"),
        ("TYXS", (2, 7, 9, 3), ".tif .npy .npz .mat"),
        ("TZCYX", (2, 3, 2, 7, 9), ".tif"),
    ],
)
def test_a_format_accepts_exactly_the_axes_that_it_can_hold(suffix, axes, shape, supported_suffixes, tmp_path, rng):
    record = ImageRecord.from_array(rng.integers(256, size=shape, dtype=np.uint8), axes)
    path = tmp_path / f"a{suffix}"
    if suffix in supported_suffixes.split():
        write_records(path, [record])
        [actual] = read_records(path)
        np.testing.assert_array_equal(actual.transpose().pixels, record.pixels)
        assert suffix != ".tif" or actual.axes == axes
    else:
        with pytest.raises(ValueError, match="cannot hold"):
            write_records(path, [record])


@pytest.mark.parametrize("suffix", [".png", ".npy", ".webp"])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"extra_samples": ("premultiplied",)}, "premultiplied alpha"),
        ({"extra_samples": ("data",)}, "4 channels"),
        ({"photometric": "cmyk", "extra_samples": ()}, "CMYK"),
    ],
)
def test_only_tiff_holds_samples_that_are_not_rgba(suffix, changes, cause, tmp_path):
    record = replace(ImageRecord.from_array(np.dstack([COLOR, GREY])), **changes)
    with pytest.raises(ValueError, match=cause):
        write_records(tmp_path / f"a{suffix}", [record])
    write_records(tmp_path / "a.tif", [record])
    [actual] = read_records(tmp_path / "a.tif")
    assert (actual.photometric, actual.extra_samples) == (record.photometric, record.extra_samples)


@pytest.mark.parametrize("target", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("source", [".jpg", ".png", ".tif", ".webp"])
def test_conversion_carries_exif_profile_and_resolution(source, target, tmp_path):
    write_with_pillow(tmp_path / f"a{source}", COLOR, exif=build_exif(6).tobytes(), icc_profile=PROFILE, dpi=(300, 150))
    output = convert_file(tmp_path / f"a{source}", target)
    assert read_records(output)[0].pixels.shape == COLOR.shape
    with Image.open(output) as image:
        exif = image.getexif()
        assert (exif[274], exif[271], exif.get_ifd(0x8825)[1]) == (6, "Maker", "N")
        assert exif.get_ifd(0x8769)[36867] == "2020:01:02 03:04:05"
        assert image.info["icc_profile"] == PROFILE
        assert ".webp" in (source, target) or image.info["dpi"] == pytest.approx((300, 150), abs=0.02)


@pytest.mark.parametrize("suffix", [".bmp", ".ppm", ".npy", ".mat"])
def test_a_format_without_an_orientation_tag_gets_upright_pixels(suffix, tmp_path):
    write_with_pillow(tmp_path / "a.png", COLOR, exif=build_exif(6))
    np.testing.assert_array_equal(read_records(convert_file(tmp_path / "a.png", suffix))[0].pixels, np.rot90(COLOR, -1))


@pytest.mark.parametrize("target", [".png", ".tif", ".ppm", ".bmp", ".npy"])
@pytest.mark.parametrize("source", [".png", ".tif", ".bmp"])
@pytest.mark.parametrize("mode", ["P", "1"])
def test_conversion_keeps_the_appearance_of_palette_and_bilevel_images(mode, source, target, tmp_path):
    image = Image.fromarray(COLOR)
    (image.quantize(12) if mode == "P" else image.convert("1")).save(tmp_path / f"a{source}")
    output = convert_file(tmp_path / f"a{source}", target)
    np.testing.assert_array_equal(read_image(output, color=True), read_image(tmp_path / f"a{source}", color=True))
    assert (read_records(output)[0].palette is not None) == (mode == "P" and target in (source, ".png", ".tif"))


@pytest.mark.parametrize("suffix", [".png", ".pgm", ".npy", ".mat"])
def test_conversion_keeps_twelve_bit_values_unscaled(suffix, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY * np.uint16(16), bitspersample=12)
    np.testing.assert_array_equal(
        read_records(convert_file(tmp_path / "a.tif", suffix))[0].pixels, GREY * np.uint16(16)
    )


def test_a_matlab_stack_and_tiff_pages_convert_into_each_other(tmp_path, rng):
    stack = rng.random((6, 7, 9))
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata=None)
    mat_path = convert_file(tmp_path / "a.tif", ".mat")
    np.testing.assert_array_equal(loadmat(mat_path)["images"], np.moveaxis(stack, 0, -1))
    np.testing.assert_array_equal(tifffile.imread(convert_file(mat_path, ".tif")), stack)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "ZCYX", "spacing": 2.5, "Labels": list("abcdef")}},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZCYX"}},
        {"ome": True, "compression": "zlib", "metadata": {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "µ"]}}},
        {"truncate": True, "metadata": {"axes": "TZYX"}},
        {"bitspersample": 12, "byteorder": ">", "tile": (16, 16), "metadata": {"axes": "TZYX"}},
        {"metadata": None, "bigtiff": True, "extratags": [(42113, "s", 0, "7", True)]},
    ],
)
def test_a_float_copy_of_a_tiff_file_keeps_its_metadata(options, tmp_path, rng):
    pixels = rng.integers(4096, size=(3, 2, 18, 21), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack", resolution=(2.5, 4), **options)
    output = convert_file(tmp_path / "a.tif", ".tif", as_float=True)
    with tifffile.TiffFile(tmp_path / "a.tif") as expected, tifffile.TiffFile(output) as actual:
        assert (actual.series[0].axes, actual.series[0].dtype) == (expected.series[0].axes, np.float32)
        np.testing.assert_array_equal(actual.asarray(), expected.asarray())
        assert actual.imagej_metadata == expected.imagej_metadata
        assert (actual.ome_metadata or "") == (expected.ome_metadata or "").replace('"uint16"', '"float"')
        assert (actual.pages.first.resolution, actual.pages.first.nodata) == ((2.5, 4), expected.pages.first.nodata)


def test_tiff_copies_keep_the_exif_directory(tmp_path):
    write_with_pillow(tmp_path / "a.tif", COLOR, exif=build_exif(3).tobytes())
    for path in (copy_with_pixels(tmp_path / "a.tif", np.invert)[0], convert_file(tmp_path / "a.tif", ".tif", True)):
        with tifffile.TiffFile(path) as tiff:
            tags = tiff.pages.first.tags
            assert (tags[274].value, tags[34665].value["DateTimeOriginal"]) == (3, "2020:01:02 03:04:05")


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "tiff_adobe_deflate", "jpeg"])
@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr", "CMYK"])
def test_libtiff_reads_a_tiff_copy_whose_strips_grow(mode, compression, tmp_path):
    mode = "RGB" if mode == "YCbCr" and compression != "jpeg" else mode
    flat = Image.new(mode, (48, 64))
    flat.save(tmp_path / "a.tif", compression=compression, strip_size=800, save_all=True, append_images=[flat])
    ramp = np.add.outer(np.arange(64), np.arange(48)).astype(np.uint8)
    path, [record] = copy_with_pixels(
        tmp_path / "a.tif", lambda pixels: np.zeros_like(pixels) + (ramp if mode == "L" else ramp[..., None])
    )
    with Image.open(path) as image:
        image.seek(1)
        actual = image.convert("RGB") if mode == "YCbCr" else image
        np.testing.assert_allclose(actual, record.pixels[1], atol=3 * (compression == "jpeg"))


def test_a_tiff_copy_keeps_thumbnails_and_pyramid_levels(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(GREY, subifds=1, compression="zlib", metadata=None)
        tiff.write(GREY[::2, ::2], subfiletype=1, compression="zlib", metadata=None)
        tiff.write(COLOR[::3, ::3], subfiletype=1, compression="zlib", metadata=None)
    with tifffile.TiffFile(copy_with_pixels(tmp_path / "a.tif", np.invert)[0]) as tiff:
        np.testing.assert_array_equal(tiff.pages[0].asarray(), ~GREY)
        np.testing.assert_array_equal(tiff.pages[0].pages[0].asarray(), GREY[::2, ::2])
        np.testing.assert_array_equal(tiff.pages[1].asarray(), COLOR[::3, ::3])


def test_a_jpeg_copy_keeps_its_other_pictures(tmp_path):
    write_frames(tmp_path / "a.jpg", [COLOR, ~COLOR[:9]], format="MPO", exif=build_exif())
    path, _ = copy_with_pixels(tmp_path / "a.jpg", np.zeros_like)
    with Image.open(tmp_path / "a.jpg") as original, Image.open(path) as copy:
        assert not np.any(copy)
        original.seek(1)
        copy.seek(1)
        np.testing.assert_array_equal(copy, original)


@pytest.mark.parametrize("interlace", [0, 1])
@pytest.mark.parametrize("depth", [2, 4, 8, 16])
def test_a_png_copy_keeps_its_depth_and_interlacing(depth, interlace, tmp_path, rng):
    path = tmp_path / "a.png"
    write_png_rows(path, 11, 9, depth, bytes(400), interlace)
    values = rng.integers(2**depth, size=(9, 11))
    copy, _ = copy_with_pixels(path, lambda pixels: values.astype(pixels.dtype))
    assert copy.read_bytes()[:33] == path.read_bytes()[:33]
    scale = 255 // (2**depth - 1) if depth < 8 else 1
    np.testing.assert_array_equal(imagecodecs.png_decode(copy.read_bytes()), values * scale)


def test_an_animation_keeps_its_default_image_and_repeated_frames(tmp_path):
    write_frames(tmp_path / "a.png", [COLOR, ~COLOR, COLOR // 2], default_image=True, duration=[70, 90])
    path, records = copy_with_pixels(tmp_path / "a.png", np.zeros_like)
    assert [record.axes for record in records] == ["YXS", "TYXS"]
    with Image.open(path) as image:
        assert (image.n_frames, image.default_image) == (3, True)
        image.seek(2)
        assert (image.info["duration"], np.any(image)) == (90, False)


def build_bmp(depth, compression, table, rows):
    start = 54 + len(table)
    colors = len(table) // 4 if depth <= 8 else 0
    header = struct.pack("<IiiHHIIiiII", 40, 4, 2, 1, depth, compression, len(rows), 0, 0, colors, 0)
    return b"BM" + struct.pack("<III", start + len(rows), 0, start) + header + table + rows


@pytest.mark.parametrize(
    "data",
    [
        build_bmp(4, 0, bytes(range(64)), b"\x12\x34\0\0\x56\x78\0\0"),
        build_bmp(8, 1, bytes(range(64)), b"\x03\x05\x01\x02\0\0\x04\x07\0\x01"),
        build_bmp(16, 0, b"", bytes(range(16))),
        build_bmp(16, 3, struct.pack("<III", 0xF800, 0x07E0, 0x001F), bytes(range(100, 116))),
        build_bmp(32, 0, b"", bytes(range(32))),
    ],
    ids=["4-bit", "run-length", "555", "565", "32-bit"],
)
def test_a_bmp_copy_keeps_its_depth(data, tmp_path):
    (tmp_path / "a.bmp").write_bytes(data)
    path, [record] = copy_with_pixels(tmp_path / "a.bmp", lambda pixels: pixels[::-1, ::-1])
    assert path.read_bytes()[28] == data[28]
    with Image.open(path) as image:
        np.testing.assert_array_equal(image, record.pixels)


def test_a_van_hateren_copy_keeps_its_borders(tmp_path, rng):
    stored = rng.integers(0, 65536, (1024, 1536)).astype(">u2")
    stored.tofile(tmp_path / "a.iml")
    path, _ = copy_with_pixels(tmp_path / "a.iml", np.invert)
    stored[:, 2:-2] = ~stored[:, 2:-2]
    assert zlib.crc32(path.read_bytes()) == zlib.crc32(stored.data)
