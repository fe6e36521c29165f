"""Files with random axes, sample types and metadata go through `striate denoise`.

Other libraries write and describe each file. With `--sigma 0` the output must equal the input. An unchanged file is
simply copied, so each is also run with a substitute denoiser that changes every value, which makes the writers encode.
"""

import zipfile
from unittest import mock

import h5py
import imagecodecs
import numpy as np
import tifffile
from file_support import PROFILE, build_cell_array, build_exif, write_mat73, write_png
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from scipy.io import loadmat, savemat, whosmat
from scipy.sparse import csc_array

from striate.cli import main

SIDES = st.integers(5, 21)
TEXT = st.text("abc XYZ019", min_size=1, max_size=12).map(str.strip).filter(bool)
SEEDS = st.integers(0, 2**16).map(np.random.default_rng)
DTYPES = ["u1", "u2", "i2", "u4", "i4", "f4", "f8"]


def flip_lowest_bit(values, *_, **__):
    return values + 1 if values.dtype.kind == "f" else values ^ 1


def draw_pixels(data, shape, dtype, limit=None):
    rng = data.draw(SEEDS)
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 100, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limit or limits.max, shape, endpoint=True).astype(dtype)


def check_round_trip(path, describe, expected_change, *options):
    """`describe(path)` returns a list of arrays and the metadata. `expected_change` is None for a lossy format."""
    arrays, metadata = describe(path)
    for sigma in ("0", "1"):
        output = path.with_name(f"sigma-{sigma}{path.suffix}")
        with mock.patch("striate.denoising.records.denoise_array", flip_lowest_bit):
            assert main(["denoise", str(path), str(output), "--sigma", sigma, *options]) == 0
        actual_arrays, actual_metadata = describe(output)
        np.testing.assert_equal(actual_metadata, metadata)
        for actual, original in zip(actual_arrays, arrays, strict=True):
            assert (actual.shape, actual.dtype) == (original.shape, original.dtype)
            if sigma == "0" or expected_change:
                np.testing.assert_array_equal(actual, original if sigma == "0" else expected_change(original))
        assert (output.read_bytes() == path.read_bytes()) == (sigma == "0")


def change_except_alpha(has_alpha, axis=-1):
    def change(values):
        result = flip_lowest_bit(values)
        if has_alpha:
            np.moveaxis(result, axis, 0)[-1] = np.moveaxis(values, axis, 0)[-1]
        return result

    return change


def describe_tiff(path):
    with tifffile.TiffFile(path) as tiff:
        pages = [
            {tag.code: tag.value for tag in page.aspage().tags if tag.code not in (273, 279, 324, 325)}
            for page in tiff.pages
        ]
        metadata = [series.axes for series in tiff.series], tiff.byteorder, tiff.imagej_metadata, tiff.ome_metadata
        return [series.asarray() for series in tiff.series], (metadata, pages)


@settings(max_examples=150)
@given(st.data())
def test_tiff(tmp_path_factory, data):
    flavor = data.draw(st.sampled_from(["plain", "shaped", "imagej", "ome"]))
    dtype = data.draw(st.sampled_from(["u1", "u2", "f4"] if flavor == "imagej" else DTYPES))
    layouts = [("minisblack", 1, ()), ("rgb", 3, ()), ("rgb", 4, (2,))]
    if flavor in ("plain", "shaped"):
        layouts += [("miniswhite", 1, ()), ("separated", 4, ()), ("minisblack", 2, (0,)), ("minisblack", 2, (2,))]
        layouts += [("rgb", 6, (0, 0, 0))]
    photometric, sample_count, extra = data.draw(st.sampled_from(layouts[:1] if flavor == "imagej" else layouts))
    leading = "".join(axis for axis in ("Z" if flavor == "plain" else "TZC") if data.draw(st.booleans()))
    is_planar = sample_count > 1 and data.draw(st.booleans())
    axes = leading + ("SYX" if is_planar else "YXS" if sample_count > 1 else "YX")
    lengths = {"Y": SIDES, "X": SIDES, "S": st.just(sample_count)}
    shape = tuple(data.draw(lengths.get(axis, st.integers(2, 3))) for axis in axes)
    compression = data.draw(st.sampled_from([None, None, "zlib", "lzw", "packbits", "zstd"]))
    can_pack = flavor in ("plain", "shaped") and dtype in ("u1", "u2") and compression is None
    depth = {"u1": 4, "u2": 12}[dtype] if can_pack and data.draw(st.booleans()) else None
    metadata = {
        "plain": None,
        "shaped": {"axes": axes, "note": data.draw(TEXT)},
        "imagej": {"axes": axes, "spacing": 2.5, "unit": "um", "Info": data.draw(TEXT)},
        "ome": {"axes": axes, "PhysicalSizeX": 0.3, "Name": data.draw(TEXT)},
    }[flavor]
    path = tmp_path_factory.mktemp("tiff") / "image.tif"
    tifffile.imwrite(
        path,
        draw_pixels(data, shape, dtype, depth and 2**depth - 1),
        kind={"plain": "generic"}.get(flavor, flavor),
        byteorder=data.draw(st.sampled_from("<>")),
        bigtiff=flavor != "imagej" and data.draw(st.booleans()),
        photometric=photometric,
        planarconfig=None if sample_count == 1 else "separate" if is_planar else "contig",
        extrasamples=extra or None,
        bitspersample=depth,
        compression=compression,
        predictor=compression in ("zlib", "lzw") and data.draw(st.booleans()),
        tile=(16, 16) if flavor != "imagej" and data.draw(st.booleans()) else None,
        rowsperstrip=data.draw(st.integers(2, 30)),
        resolution=(data.draw(st.integers(1, 600)), 72),
        iccprofile=data.draw(st.sampled_from([None, PROFILE])),
        metadata=metadata,
        extratags=[(274, "H", 1, data.draw(st.integers(1, 8)), False), (65000, "s", 0, data.draw(TEXT), True)],
    )
    check_round_trip(path, describe_tiff, change_except_alpha(extra == (2,), -3 if is_planar else -1))


def describe_with_pillow(path):
    with Image.open(path) as image:
        frames = []
        metadata = []
        for index in range(getattr(image, "n_frames", 1)):
            image.seek(index)
            frames.append(np.asarray(image))
            info = {key: value for key, value in image.info.items() if key not in ("bbox", "blend", "disposal")}
            metadata.append((image.format, image.mode, image.getpalette(), info))
        return frames, metadata


@settings(max_examples=120)
@given(st.data())
def test_png_jpeg_webp_and_bmp(tmp_path_factory, data):
    modes = {".png": "L LA RGB RGBA I;16", ".jpg": "L RGB CMYK", ".webp": "RGB RGBA", ".bmp": "L RGB"}
    suffix = data.draw(st.sampled_from(list(modes)))
    mode = data.draw(st.sampled_from(modes[suffix].split()))
    frame_count = data.draw(st.sampled_from([1, 3])) if suffix in (".png", ".webp") else 1
    height = data.draw(SIDES)
    width = data.draw(SIDES)
    byte_count = len(Image.new(mode, (width, height)).tobytes())
    frames = draw_pixels(data, (frame_count, byte_count), "u1")
    first, *others = (Image.frombytes(mode, (width, height), frame.tobytes()) for frame in frames)
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", data.draw(TEXT), zip=data.draw(st.booleans()))
    optional = {
        "exif": build_exif(data.draw(st.integers(1, 8))),
        "icc_profile": PROFILE,
        "dpi": (data.draw(st.integers(1, 600)), 72),
        "pnginfo": text,
        "comment": data.draw(TEXT),
        "xmp": data.draw(TEXT).encode(),
        "progressive": True,
    }
    options = {name: value for name, value in optional.items() if data.draw(st.booleans())}
    if others:
        durations = [data.draw(st.integers(20, 900)) for _ in frames]
        options |= {"save_all": True, "append_images": others, "duration": durations, "loop": 3}
    path = tmp_path_factory.mktemp("pillow") / f"image{suffix}"
    first.save(path, lossless=data.draw(st.booleans()), **options)
    change = change_except_alpha(mode.endswith("A"))
    check_round_trip(path, describe_with_pillow, None if suffix == ".jpg" else change)


@given(st.data())
def test_sixteen_bit_png(tmp_path_factory, data):
    sample_count = data.draw(st.integers(2, 4))
    path = tmp_path_factory.mktemp("png") / "image.png"
    write_png(path, draw_pixels(data, (data.draw(SIDES), data.draw(SIDES), sample_count), "u2"))

    def describe(path):
        return [imagecodecs.png_decode(path.read_bytes())], path.read_bytes()[:33]

    check_round_trip(path, describe, change_except_alpha(sample_count != 3))


@given(st.data())
def test_pnm(tmp_path_factory, data):
    magic_number = data.draw(st.sampled_from("2356"))
    max_value = data.draw(st.sampled_from([3, 99, 255, 1023, 65535]))
    shape = (data.draw(SIDES), data.draw(SIDES), 3 if magic_number in "36" else 1)
    dtype = ">u2" if max_value > 255 else "u1"
    pixels = draw_pixels(data, shape, dtype, max_value)
    header = f"P{magic_number}\n# {data.draw(TEXT)}\n{shape[1]} {shape[0]}\n{max_value}\n".encode()
    is_plain = magic_number in "23"
    path = tmp_path_factory.mktemp("pnm") / "image.pnm"
    path.write_bytes(header + (" ".join(map(str, pixels.ravel())).encode() if is_plain else pixels.tobytes()))

    def describe(path):
        body = path.read_bytes()[len(header) :]
        values = np.array(body.split(), int) if is_plain else np.frombuffer(body, dtype)
        return [values], path.read_bytes()[: len(header)]

    check_round_trip(path, describe, flip_lowest_bit)


def draw_array(data, dtypes):
    letters = [axis for axis in "TZCS" if data.draw(st.booleans())]
    axes = "".join(data.draw(st.permutations([*letters, "Y", "X"])))
    lengths = {"Y": SIDES, "X": SIDES, "S": st.sampled_from([3, 4])}
    shape = tuple(data.draw(lengths.get(axis, st.integers(1, 3))) for axis in axes)
    has_alpha = "S" in axes and shape[axes.index("S")] == 4
    pixels = draw_pixels(data, shape, data.draw(st.sampled_from(dtypes)))
    return pixels, axes, change_except_alpha(has_alpha, axes.find("S"))


@given(st.data())
def test_npy_and_npz(tmp_path_factory, data):
    pixels, axes, change = draw_array(data, [*DTYPES, ">u2", ">f4", "i8"])
    pixels = np.asarray(pixels, order=data.draw(st.sampled_from("CF")))
    save = data.draw(st.sampled_from([np.save, np.savez, np.savez_compressed]))
    path = tmp_path_factory.mktemp("numpy") / ("image.npy" if save is np.save else "image.npz")
    if save is np.save:
        np.save(path, pixels)
    else:
        save(path, labels=np.arange(7), image=pixels, settings=np.array([{"a": 1}], object), note=data.draw(TEXT))

    def describe(path):
        if save is np.save:
            return [np.load(path)], path.read_bytes()[:128]
        with np.load(path) as arrays, zipfile.ZipFile(path) as archive:
            members = [
                (info.filename, info.compress_type, archive.read(info)[: 128 if info.filename == "image.npy" else None])
                for info in archive.infolist()
            ]
            return [arrays["image"]], members

    check_round_trip(path, describe, change, "--axes", axes)


@given(st.data())
def test_mat_version_5(tmp_path_factory, data):
    pixels, axes, change = draw_array(data, DTYPES)
    container = data.draw(st.sampled_from(["variable", "struct", "cell"]))
    stored = {
        "variable": pixels,
        "struct": {"before": "text", "pixels": pixels, "after": np.int8([[1, 2]])},
        "cell": build_cell_array([pixels, "text", flip_lowest_bit(pixels)]),
    }[container]
    others = {"flag": np.array([[True, False]]), "sparse": csc_array(np.eye(6)), "z": 1j, "note": data.draw(TEXT)}
    path = tmp_path_factory.mktemp("mat5") / "image.mat"
    savemat(path, {"first": np.float32(1), "image": stored, **others}, do_compression=data.draw(st.booleans()))

    def describe(path):
        variables = loadmat(path, spmatrix=False)
        image = variables.pop("image")
        if container == "struct":
            arrays, rest = [image["pixels"][0, 0]], [image["before"][0, 0], image["after"][0, 0]]
        else:
            arrays, rest = ([image], []) if container == "variable" else (list(image[0, ::2]), [image[0, 1]])
        return arrays, (whosmat(path), rest, variables.pop("sparse").toarray(), variables)

    check_round_trip(path, describe, change, "--axes", axes)


@given(st.data())
def test_mat_version_7_3(tmp_path_factory, data):
    pixels, axes, change = draw_array(data, DTYPES)
    stored = data.draw(st.sampled_from([pixels, {"pixels": pixels, "name": "text"}, [pixels, "text", pixels]]))
    path = tmp_path_factory.mktemp("mat73") / "image.mat"
    write_mat73(
        path, data.draw(st.sampled_from([None, "gzip"])), image=stored, note=data.draw(TEXT), gain=np.ones((1, 1))
    )

    def describe(path):
        arrays = []
        metadata = [path.read_bytes()[:128]]

        def visit_node(name, node):
            metadata.append((name, dict(node.attrs), getattr(node, "compression", None)))
            if getattr(node, "shape", None) == pixels.shape[::-1]:
                arrays.append(node[()].T)
            elif isinstance(node, h5py.Dataset) and node.dtype != object:
                metadata.append(node[()])

        with h5py.File(path) as file:
            file.visititems(visit_node)
        assert arrays
        return arrays, metadata

    check_round_trip(path, describe, change, "--axes", axes)
