import contextlib
import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

import striate
from striate.cli import main
from striate.cli.output_directory import lock_output_file

CLASSES = {"=1+1": data.brick(), '[red]pré, "vert"': data.grass(), "-45": data.gravel()}
RELEASE_CLASSIFIER = Path(__file__).parents[1] / "saved" / "1" / "TextureClassifier.npz"


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def run_texture(*arguments):
    return main(["texture", *map(str, arguments)])


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    """A directory with swatches, filters and a classifier, and what fitting that classifier printed."""
    directory = tmp_path_factory.mktemp("texture")
    for name, image in CLASSES.items():
        for index in range(1 if name == "=1+1" else 3):
            write_image(
                directory / "swatches" / name / f"{index}.png", image[:120, 130 * index :][:, : 100 + 9 * index]
            )
    (directory / "swatches/.git").mkdir()
    for name in ("-45/a.heic", "=1+1/b.heic", "notes.txt"):
        (directory / "swatches" / name).touch()
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()) as status:
        assert run_texture("fit", directory / "swatches", "--out", directory / "texture.npz") == 0
    striate.save(striate.load(directory / "texture.npz").features_.model_, directory / "filters.npz")
    return directory, output.getvalue(), status.getvalue()


@pytest.fixture(autouse=True)
def _enter_working_directory(training_run, tmp_path, monkeypatch):
    shutil.copytree(training_run[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("new").mkdir()
    tifffile.imwrite("new/stack.tif", [image[300:420, :120] for image in CLASSES.values()], photometric="minisblack")


def test_fit_reports_accuracy_and_skipped_files(training_run):
    _, output, status = training_run
    assert "100.0% of 6 images" in output
    assert "'=1+1' has one image" in status
    assert "2 .heic" in status
    assert "no class directory: 1 .txt" in status


def test_predict_prints_one_label_for_each_frame(capsys):
    assert run_texture("predict", "texture.npz", "new") == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    for index, (name, line) in enumerate(zip(CLASSES, lines, strict=True)):
        assert line.startswith(f"{Path('new/stack.tif')}[{index}]  {name} ")


def test_csv_keeps_numeric_class_names_and_escapes_formulas():
    assert run_texture("predict", "texture.npz", "new", "--out", "labels.csv") == 0
    rows = read_csv("labels.csv")
    assert [row["label"] for row in rows] == ["'=1+1", '[red]pré, "vert"', "-45"]
    assert rows[2]["probability"] == rows[2]["p(-45)"]


def test_blank_image_is_unknown_unless_always_label_is_given(capsys):
    write_image("blank.png", np.zeros((100, 100), np.uint8))
    assert run_texture("predict", "texture.npz", "blank.png") == 0
    assert "blank.png  unknown (nearest: " in capsys.readouterr().out
    assert run_texture("predict", "texture.npz", "blank.png", "--out", "default.csv") == 0
    assert run_texture("predict", "texture.npz", "blank.png", "--out", "forced.csv", "--always-label") == 0
    ((default,), (forced,)) = read_csv("default.csv"), read_csv("forced.csv")
    assert default["label"] == "unknown"
    assert float(default["novelty"]) > 1
    assert forced["label"] == default["nearest"]


def test_class_named_unknown_is_distinct_from_unknown_images():
    Path("swatches/-45").rename("swatches/unknown")
    write_image("new/z.png", np.zeros((100, 100), np.uint8))
    assert run_texture("fit", "swatches", "--model", "filters.npz", "--overwrite") == 0
    assert run_texture("predict", "texture.npz", "new", "--out", "labels.csv") == 0
    assert [row["label"] for row in read_csv("labels.csv")][2:] == ["unknown", "(unknown)"]


def test_predict_labels_sound_files_and_lists_the_others(capsys):
    Path("new/truncated.png").write_bytes(Path("swatches/-45/0.png").read_bytes()[:500])
    write_image("new/tiny.png", np.eye(3, dtype=np.uint8))
    Path("new/photo.heic").touch()
    assert run_texture("predict", "texture.npz", "new", "missing.png", "--out", "labels.csv") == 2
    status = capsys.readouterr().err
    assert len(read_csv("labels.csv")) == 3
    for expected in ("truncated.png", "tiny.png is smaller", "missing.png does not exist", "1 .heic", "3 of 4 files"):
        assert expected in status


def test_axes_selects_the_layout_of_an_array():
    np.save("array.npy", np.dstack([image[300:420, :120] for image in CLASSES.values()]))
    assert run_texture("predict", "texture.npz", "array.npy", "--axes", "YXZ", "--out", "labels.csv") == 0
    assert [row["nearest"] for row in read_csv("labels.csv")][1:] == list(CLASSES)[1:]


def test_names_that_the_terminal_cannot_encode_are_escaped():
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as output:
        assert run_texture("predict", "texture.npz", "new") == 0
    assert rb"pr\xe9" in output.buffer.getvalue()


def test_release_classifier_labels_and_says_that_it_cannot_report_unknown_images(capsys):
    assert run_texture("predict", RELEASE_CLASSIFIER, "new", "--out", "labels.csv") == 0
    assert "cannot report unknown textures" in capsys.readouterr().err
    expected = striate.load(RELEASE_CLASSIFIER).predict("new")
    assert [row["label"] for row in read_csv("labels.csv")] == expected.tolist()


def test_fit_options_reach_the_classifier_and_files_are_read_in_colour():
    for name, tint in {"blue": (0.8, 0.8, 0.9), "red": (0.9, 0.8, 0.8)}.items():
        for index in range(3):
            write_image(f"tints/{name}/{index}.png", np.uint8(data.grass()[:48, 60 * index :][:, :48, None] * tint))
    flags = ["--color", "--rotation-invariant", "--max-zoom", "1.5", "--model", "filters.npz", "--overwrite"]
    assert run_texture("fit", "tints", *flags) == 0
    classifier = striate.load("texture.npz")
    assert (classifier.rotation_invariant, classifier.max_zoom, classifier.cv_accuracy_) == (True, 1.5, 1)
    assert run_texture("predict", "texture.npz", "tints", "--out", "labels.csv") == 0
    assert [row["label"] for row in read_csv("labels.csv")] == ["blue"] * 3 + ["red"] * 3


def test_fit_refuses_a_locked_output(capsys):
    with lock_output_file(Path("other.npz"), overwrite=False):
        assert run_texture("fit", "swatches", "--out", "other.npz") == 2
    assert "another run is writing" in capsys.readouterr().err
    assert not Path("other.npz").exists()


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (["fit", "swatches"], "swatches/-45/0.png"),
        (["fit", "swatches", "--model", "filters.npz"], "filters.npz"),
        (["predict", "texture.npz", "new"], "new/stack.tif"),
        (["predict", "texture.npz", "new"], "texture.npz"),
        (["segment", "texture.npz", "swatches/-45/0.png"], "swatches/-45/0.png"),
    ],
)
def test_overwrite_never_replaces_an_input(arguments, output, capsys):
    content = Path(output).read_bytes()
    assert run_texture(*arguments, "--out", output, "--overwrite") == 2
    assert "input" in capsys.readouterr().err
    assert Path(output).read_bytes() == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "swatches", "--out", "other.npz"], "empty holds no image"),
        (["fit", "new", "--out", "other.npz"], "at least two classes"),
        (["fit", "new/stack.tif", "--out", "other.npz"], "is not a directory"),
        (["fit", "swatches"], "--overwrite"),
        (["predict", "filters.npz", "new"], "is not a texture classifier"),
        (["segment", "texture.npz", "new/stack.tif"], "holds 3 images"),
        (["segment", "texture.npz", "swatches/-45/0.png", "--out", "map.txt"], "--out must end in"),
        (["segment", "texture.npz", "swatches/-45/0.png", "--window-size", "3"], "--window-size must be"),
    ],
)
def test_refused_input_exits_2_and_writes_nothing(arguments, message, capsys):
    Path("swatches/empty").mkdir()
    entries = set(Path().iterdir())
    assert run_texture(*arguments) == 2
    assert message in capsys.readouterr().err
    assert set(Path().iterdir()) == entries


def test_segment_draws_the_map_and_writes_the_labels(capsys):
    tiles = [data.grass()[-140:, :140], data.gravel()[-140:, :140], np.zeros((140, 140), np.uint8)]
    write_image("scene/mosaic.png", np.hstack(tiles))
    outputs = ["--out", "scene/map.png", "--labels", "scene/labels.npy"]
    assert run_texture("segment", "texture.npz", "scene/mosaic.png", "--mark-unknown", *outputs) == 0
    assert "3      unknown" in capsys.readouterr().out
    assert np.mean(np.load("scene/labels.npy") == np.repeat([2, 0, 3], 140)) > 0.95
    assert np.ptp(np.asarray(Image.open("scene/map.png").convert("RGB")), axis=2).mean() > 20  # Coloured, not grey.
    assert len(striate.read_images("scene")) == 1
