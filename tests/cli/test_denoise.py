import os
import resource
import signal
import stat
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tifffile
from file_support import (
    PROFILE,
    build_exif,
    read_records,
    write_mat73,
    write_narrow_double_mat,
    write_ome_set,
    write_png,
    write_with_pillow,
)
from PIL import Image
from scipy.io import loadmat, savemat
from skimage import data

import striate
from striate.cli import main
from striate.cli.output_directory import lock_output_directory, lock_output_file
from striate.denoising import records
from striate.io.image_files import write_records
from striate.io.record import ImageRecord

CLEAN = data.chelsea()[100:140, 150:200]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def denoised_values(monkeypatch):
    """Replace the denoiser by one that adds `sigma`, and record the first value of each array that it gets."""
    values = []

    def add_sigma(array, axes, mask, sigma, **_):
        values.append(int(array.flat[0]))
        return array + array.dtype.type(sigma or 1)

    monkeypatch.setattr(records, "denoise_array", add_sigma)
    return values


def run_denoise(arguments):
    return main(["denoise", *arguments.split()])


def build_noisy_image(rng, dtype=np.uint8, sample_count=3):
    image = np.clip(CLEAN / 255 + 0.08 * rng.standard_normal(CLEAN.shape), 0, 1)
    image = np.dstack([image, rng.random(CLEAN.shape[:2])])[..., :sample_count].squeeze()
    return (image * (1 if dtype is np.float32 else np.iinfo(dtype).max)).astype(dtype)


def write_constant_images(directory, values):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for value in values:
        write_png(Path(directory, f"{value}.png"), np.full((8, 8), value, np.uint8))


def read_first_values(directory):
    return [int(read_records(path)[0].pixels.flat[0]) for path in sorted(Path(directory).glob("*.png"))]


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_directory_keeps_its_tree_and_each_file_its_format(rng, capsys):
    files = {
        "a.png": [build_noisy_image(rng, np.uint16, 4)],
        "grey alpha.PNG": [build_noisy_image(rng, sample_count=2)],
        "é/b.tif": [build_noisy_image(rng, np.float32, 1), build_noisy_image(rng, np.uint16, 4)],
        "d.ppm": [build_noisy_image(rng, np.uint16)],
        "f.webp": [build_noisy_image(rng, sample_count=4)],
        "g.bmp": [build_noisy_image(rng)],
        "h.mat": [build_noisy_image(rng, np.float32, 1)],
        "i.npy": [build_noisy_image(rng)],
    }
    for name, images in files.items():
        write_records(Path("in", name), [ImageRecord.from_array(image) for image in images])
    Path("in/notes.txt").write_text("not an image")
    assert run_denoise("in out") == 0
    assert "Skipped 1 file" in capsys.readouterr().err
    assert {str(path.relative_to("out")) for path in Path("out").rglob("[!.]*") if path.is_file()} == set(files)
    for name, images in files.items():
        for image, output in zip(images, read_records(Path("out", name)), strict=True):
            assert output.pixels.dtype.name == image.dtype.name
            np.testing.assert_array_equal(output.pixels, striate.denoise(image))
    assert run_denoise("in other --sigma 20") == 2
    assert "one --sigma cannot suit them all" in capsys.readouterr().err


def test_a_rotated_photograph_keeps_its_orientation_and_stored_layout(rng):
    write_with_pillow("a.jpg", build_noisy_image(rng), exif=build_exif(6), icc_profile=PROFILE, quality=100)
    assert run_denoise("a.jpg b.jpg --sigma 15") == 0
    with Image.open("a.jpg") as original, Image.open("b.jpg") as result:
        assert (result.size, result.info) == (original.size, original.info)
        assert np.abs(np.int16(result) - striate.denoise(np.asarray(original), 15)).mean() <= 2


def test_sigma_is_in_the_stored_units_of_a_twelve_bit_file(rng):
    clean = CLEAN[..., 1] * 16.0
    tifffile.imwrite("a.tif", np.clip(rng.normal(clean, 100), 0, 4095).astype(np.uint16), bitspersample=12)
    assert run_denoise("a.tif b.tif --sigma 100") == 0
    with tifffile.TiffFile("b.tif") as tiff:
        assert tiff.pages.first.bitspersample == 12
        assert np.sqrt(np.mean((tiff.asarray() - clean) ** 2)) < 80


def test_whole_number_matlab_doubles_are_denoised_as_doubles(rng):
    noisy = build_noisy_image(rng, sample_count=1)
    write_narrow_double_mat(Path("a.mat"), noisy)
    assert run_denoise("a.mat b.mat --sigma 20") == 0
    np.testing.assert_array_equal(loadmat("b.mat")["X"], striate.denoise(np.float64(noisy), 20))


def test_all_cones_of_a_kyoto_file_are_denoised(denoised_values):
    savemat("a.mat", {name: np.full((8, 8), value) for value, name in enumerate(["OL", "OM", "OS"])})
    assert run_denoise("a.mat b.mat") == 0
    assert [loadmat("b.mat")[name][0, 0] for name in ("OL", "OM", "OS")] == [1, 2, 3]


@pytest.mark.usefixtures("denoised_values")
def test_an_ome_set_stays_linked(rng):
    planes = rng.integers(0, 200, (4, 9, 8), dtype=np.uint8)
    write_ome_set(Path("in"), planes)
    assert run_denoise("in out") == 0
    np.testing.assert_array_equal(tifffile.imread("out/z2.ome.tif"), planes + 1)


@pytest.mark.usefixtures("denoised_values")
def test_a_misnamed_file_keeps_its_format_unless_another_suffix_is_given():
    write_png(Path("a.JPEG"), CLEAN)
    for name, expected_format in {"b.JPEG": "PNG", "b.jpg": "JPEG", "b.png": "PNG"}.items():
        assert run_denoise(f"a.JPEG {name}") == 0
        with Image.open(name) as image:
            assert image.format == expected_format


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy", "a.npz", "a.mat", "v73.mat", "cells-v73.mat"])
def test_float_output_is_unrounded_and_in_stored_units(name, rng):
    noisy = build_noisy_image(rng)
    if "v73" in name:
        write_mat73(Path(name), X=[noisy] if "cells" in name else noisy)
    else:
        write_records(Path(name), [ImageRecord.from_array(noisy)])
    output = Path("out.tif" if name == "a.png" else f"out-{name}")
    assert run_denoise(f"{name} {output} --float --sigma 20") == 0
    [record] = read_records(output)
    assert record.pixels.dtype == np.float32
    np.testing.assert_array_equal(record.pixels, striate.denoise(np.float32(noisy), 20))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in/a.tif in/a.tif --overwrite", "one of the inputs"),
        ("in/a.tif in --overwrite", "one of the inputs"),
        ("in in --overwrite", "the input itself"),
        ("in in/sub --overwrite", "holds input images"),
        ("in/sub in --overwrite", "one of the inputs"),
        ("in/a.tif in/truncated.png", "exists; pass --overwrite"),
        ("in/a.tif out/a.jpg", "cannot hold 3 channel(s) of uint16"),
        ("in/sub/1.png out.png --float", "cannot hold float32"),
        ("in/a.tif out.gif", "not of a supported image type"),
        ("in out --sigma=-1", "--sigma must be"),
        ("in out --axes ZZ", "--axes must contain"),
        ("in out --model absent.npz", "absent.npz is not a file"),
        ("cube.npy out.npy", "name them with --axes"),
        ("in/truncated.png out.png", "truncated.png cannot be read"),
        ("absent out", "absent does not exist"),
    ],
)
def test_refused_input_gives_one_line_and_writes_nothing(arguments, cause, rng, capsys):
    write_constant_images("in/sub", [1])
    write_constant_images("in/sub/sub", [1])
    tifffile.imwrite("in/a.tif", build_noisy_image(rng, np.uint16))
    Path("in/truncated.png").write_bytes(b"\x89PNG")
    np.save("cube.npy", np.zeros((96, 96, 5)))
    before = read_tree()
    assert run_denoise(arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert read_tree() == before


@pytest.mark.usefixtures("denoised_values")
def test_sound_files_are_processed_and_the_others_listed(capsys):
    write_constant_images("in", [10, 20, 30, 40])
    Path("in/20.png").write_bytes(Path("in/20.png").read_bytes()[:-20])
    Path("in/30.png").write_bytes(b"")
    for index in range(20):
        Path(f"in/{index}.HEIC").touch()
    assert run_denoise("in out") == 2
    output = capsys.readouterr()
    assert output.out.split() == ["out/10.png", "out/40.png"]
    for expected in ("20 .heic", "20.png cannot be read", "30.png cannot be read", "2 of 4 files"):
        assert expected in output.err
    write_constant_images("in", [20, 30])
    assert run_denoise("in out --resume") == 0
    assert read_first_values("out") == [11, 21, 31, 41]


@pytest.mark.usefixtures("denoised_values")
def test_outputs_inside_the_input_directory_are_never_inputs():
    write_constant_images("in", [10, 20])
    assert run_denoise("in in/clean") == 0
    assert run_denoise("in in/clean --overwrite --sigma 2") == 0
    assert read_first_values("in/clean") == [12, 22]
    assert not Path("in/clean/clean").exists()
    assert len(striate.read_images("in")) == 2


@contextmanager
def interrupt_at_value(value):
    denoise_array = records.denoise_array

    def denoise_or_interrupt(array, *arguments, **options):
        if array.flat[0] == value:
            raise KeyboardInterrupt
        return denoise_array(array, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "denoise_array", denoise_or_interrupt)
        yield


def shift_modification_times(directory, seconds):
    for path in Path(directory).iterdir():
        os.utime(path, (path.stat().st_mtime + seconds,) * 2)


@pytest.mark.parametrize("has_extended_attributes", [True, False])
def test_resume_processes_only_what_is_missing_or_stale(has_extended_attributes, denoised_values, monkeypatch, capsys):
    if not has_extended_attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    write_constant_images("in", [10, 20, 30])
    with interrupt_at_value(20):
        assert run_denoise("in out --sigma 1") == 130
    assert "--resume" in capsys.readouterr().err
    assert run_denoise("in out --sigma 1") == 2
    assert run_denoise("in out --sigma 2 --resume") == 2
    assert "other inputs or settings" in capsys.readouterr().err
    assert run_denoise("in out --sigma 1 --resume") == 0
    assert run_denoise("in out --sigma 1 --resume") == 0
    assert denoised_values == [10, 20, 30]
    assert run_denoise("in out --sigma 2 --resume") == 2
    write_png(Path("in/20.png"), np.full((8, 8), 25, np.uint8))
    assert run_denoise("in out --sigma 1 --resume") == 0
    assert (denoised_values[3:], read_first_values("out")) == ([25], [11, 26, 31])


def test_resuming_an_overwrite_replaces_the_rest_of_the_earlier_run(denoised_values):
    write_constant_images("in", [10, 20, 30])
    assert run_denoise("in out --sigma 1") == 0
    shift_modification_times("in", -20)
    shift_modification_times("out", -10)
    with interrupt_at_value(20):
        assert run_denoise("in out --sigma 2 --resume --overwrite") == 130
    assert run_denoise("in out --sigma 2 --resume") == 0
    assert (denoised_values[3:], read_first_values("out")) == ([10, 20, 30], [12, 22, 32])


@pytest.mark.usefixtures("denoised_values")
def test_resume_never_replaces_a_file_that_it_did_not_write():
    write_constant_images("out", [10])
    shift_modification_times("out", -10)
    write_constant_images("in", [10, 20])
    for _ in range(2):
        assert run_denoise("in out --resume") == 2
    assert read_first_values("out") == [10, 21]


@pytest.mark.usefixtures("denoised_values")
def test_two_runs_cannot_share_an_output(capsys):
    write_constant_images("in", [10, 20])
    with lock_output_directory(Path("out")):
        assert run_denoise("in out --overwrite") == 2
    with lock_output_file(Path("out/10.png"), overwrite=True):
        assert run_denoise("in/10.png out/10.png --overwrite") == 2
        assert run_denoise("in out --overwrite") == 2
    assert capsys.readouterr().err.count("another run") == 3
    assert read_first_values("out") == [21]


@contextmanager
def limit_file_size(byte_count):
    """Make writes beyond `byte_count` fail, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.usefixtures("denoised_values")
@pytest.mark.parametrize("is_conversion", [True, False])
@pytest.mark.parametrize("suffix", [".jpg", ".bmp", ".ppm", ".png", ".webp", ".tif", ".npy", ".npz", ".mat"])
def test_a_full_disk_keeps_the_existing_output(suffix, is_conversion, capsys):
    source = Path("a.pnm" if is_conversion else f"a{suffix}")
    output = Path(f"b{suffix}")
    write_records(source, [ImageRecord.from_array(CLEAN[:20, :20])])
    assert run_denoise(f"{source} {output}") == 0
    output.chmod(0o600)
    before = read_tree()
    for missing_bytes in (1, output.stat().st_size // 2):
        with limit_file_size(output.stat().st_size - missing_bytes):
            exit_code = run_denoise(f"{source} {output} --overwrite")
        assert exit_code == 2
        assert "cannot be written" in capsys.readouterr().err
        assert read_tree() == before
    assert run_denoise(f"{source} {output} --overwrite") == 0
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
