"""`striate fit`."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import striate
from striate.cli import main
from striate.cli.output_directory import lock_output_directory
from striate.models.registry import MODELS

TINY_OPTIONS = ["--preset", "quick", "--patch-size", "4", "--steps", "12"]
TINY_FIT = ["fit", "photos", *TINY_OPTIONS, "--bases", "9", "--units", "2"]


@pytest.fixture(autouse=True)
def _create_workspace(tmp_path, monkeypatch, photographs, fitted):
    monkeypatch.chdir(tmp_path)
    for directory, images in {"photos": photographs[:3], "other": photographs[3:6]}.items():
        Path(directory).mkdir()
        for index, image in enumerate(images):
            Image.fromarray(np.uint8(255 * image[:90, 40:150])).save(f"{directory}/{index}.png")
    striate.save(fitted, "model.npz")


@pytest.fixture
def report_calls(monkeypatch):
    """Replace the slow report by a short text, and record the model of each call."""
    calls = []

    def write_report(model, images, path):
        calls.append(model)
        path.write_text(f"report {len(calls)}")

    monkeypatch.setattr(sys.modules["striate.cli.fit"], "_write_report", write_report)
    return calls


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def run_interrupted(arguments, monkeypatch):
    """Run a command that is interrupted after its last training step, and so leaves its checkpoint."""

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as context:
        context.setattr("striate.persistence.storage.save", interrupt)
        assert main(arguments) == 130
    assert Path("run/checkpoint.npz").exists()


@pytest.mark.parametrize("name", MODELS)
def test_fit_writes_the_same_model_as_python_and_a_report(name, capsys):
    # The preset's 150 bases in 15 dimensions would leave the covariance model too ill-conditioned to converge.
    sizes = {"bases": 16, "units": 2} if name == "covariance" else {}
    assert main(["fit", "photos", "--model", name, *TINY_OPTIONS, *(f"--{key}={sizes[key]}" for key in sizes)]) == 0
    assert sorted(path.name for path in Path("run").iterdir()) == ["model.npz", "report.html"]
    expected = striate.ImageModel.preset(name, "quick").set_params(patch_size=4, estimator__n_steps=12)
    expected.set_params(**{f"estimator__n_{key}": size for key, size in sizes.items()}).fit("photos")
    np.testing.assert_array_equal(striate.load("run/model.npz").basis_images_, expected.basis_images_)
    assert "Learning curve" in Path("run/report.html").read_text(encoding="utf-8")
    assert "0:00 left" in capsys.readouterr().err


def test_options_reach_the_model(report_calls):
    options = ["--bases", "9", "--units", "0", "--seed", "4", "--log", "--no-contrast", "--whitener-from", "model.npz"]
    assert main(["fit", "--steps", "3", *options]) == 0
    model = striate.load("run/model.npz")
    assert (model.basis_images_.shape, model.estimator_.seed_, model.n_images_) == ((9, 8, 8), 4, 3 * 65)
    assert (model.log, model.contrast_, model.estimator_.n_units) == (True, False, None)
    np.testing.assert_array_equal(model.whitener_.components_, striate.load("model.npz").whitener_.components_)


def test_skipped_files_are_counted(report_calls, capsys):
    Path("photos/phone.heic").write_bytes(b"unsupported")
    assert main(TINY_FIT) == 0
    output = capsys.readouterr().err
    assert "Skipped 1 file" in output
    assert "Learned from 3 of 3 images" in output


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_resume_after_a_signal_gives_the_uninterrupted_model(stop_signal, report_calls):
    arguments = ["fit", "photos", "--preset", "quick", "--patch-size", "6", "--bases", "20", "--steps", "600"]
    with subprocess.Popen(
        [sys.executable, "-m", "striate", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background test run ignores SIGINT.
    ) as process:
        while not Path("run/checkpoint.npz").exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(stop_signal)
        output = process.communicate()[1]
    assert process.returncode == (130 if stop_signal == signal.SIGINT else -stop_signal)
    assert "Traceback" not in output
    assert main(arguments) == 2
    assert main([*arguments, "--resume"]) == 0
    expected = striate.load("run/model.npz").fit("photos").estimator_.get_state()
    np.testing.assert_equal(striate.load("run/model.npz").estimator_.get_state(), expected)


def test_resume_of_a_finished_run_only_writes_a_missing_report(report_calls, capsys):
    assert main(TINY_FIT) == 0
    before = read_tree("run")
    for options in (["--resume"], ["--resume", "--overwrite"], ["--resume", "--jobs", "1"]):
        assert main([*TINY_FIT, *options]) == 0
        assert "already finished" in capsys.readouterr().err
        assert read_tree("run") == before
    Path("run/report.html").unlink()
    assert main([*TINY_FIT, "--resume"]) == 0
    assert "step" not in capsys.readouterr().err
    assert read_tree("run") == before | {Path("run/report.html"): b"report 2"}


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize("change", ["images", "settings", "whitener"])
def test_resume_with_other_inputs_is_refused_unless_overwriting(change, is_finished, report_calls, monkeypatch, capsys):
    for directory in ("photos", "other"):
        estimator = striate.SparseCoding(3, n_steps=1, random_state=0)
        striate.save(
            striate.ImageModel(estimator, 4, striate.Whitener(n_components=9)).fit(directory), f"{directory}.npz"
        )

    def build_arguments(images="photos", settings="0.3", whitener="photos.npz"):
        return ["fit", images, *TINY_FIT[2:], "--sparsity", settings, "--whitener-from", whitener]

    if is_finished:
        assert main(build_arguments()) == 0
    else:
        run_interrupted(build_arguments(), monkeypatch)
    before = read_tree("run")
    capsys.readouterr()
    changed = build_arguments(**{change: {"images": "other", "settings": "0.5", "whitener": "other.npz"}[change]})
    assert main([*changed, "--resume"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert read_tree("run") == before
    assert main([*changed, "--resume", "--overwrite"]) == 0
    assert main([*changed, "--out", "expected"]) == 0
    actual, expected = (striate.load(f"{directory}/model.npz") for directory in ("run", "expected"))
    np.testing.assert_array_equal(actual.basis_images_, expected.basis_images_)
    np.testing.assert_array_equal(report_calls[-2].basis_images_, expected.basis_images_)
    assert not Path("run/checkpoint.npz").exists()


def test_resume_replaces_the_report_of_an_overwritten_run(report_calls, monkeypatch):
    assert main(TINY_FIT) == 0
    run_interrupted([*TINY_FIT, "--seed", "1", "--overwrite"], monkeypatch)
    assert main([*TINY_FIT, "--seed", "1", "--resume"]) == 0
    assert Path("run/report.html").read_text() == "report 2"
    assert report_calls[-1].estimator_.seed_ == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent", "absent does not exist"),
        ("empty", "empty"),
        ("photos truncated.png", "truncated.png"),
        ("nan.npy", "NaN"),
        ("flat.npy", "flat or smaller"),
        ("photos --patch-size 200", "flat or smaller"),
        ("photos --patch-size 88", "too few"),
        ("photos --bases 10000000", "--bases 10000000"),
        ("photos --steps 0", "--steps must be an integer >= 1, got 0"),
        ("photos --steps many", "--steps"),
        ("photos --units 0.4", "--units"),
        ("photos --jobs 0", "--jobs"),
        ("photos --model other", "--model must be one of"),
        ("photos --model ica --units 4", "no --units"),
        ("photos --model hsbl --units 0", "--units must be an integer >= 1, got 0"),
        ("photos --whitener-from model.npz --patch-size 5", "--patch-size 5 gives 25"),
        ("photos --out .", "model.npz exists"),
        ("photos --out model.npz/run", "cannot be written"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(arguments, cause, capsys):
    Path("empty").mkdir()
    Path("truncated.png").write_bytes(Path("photos/0.png").read_bytes()[:900])
    np.save("nan.npy", np.full((30, 30), np.nan))
    np.save("flat.npy", np.ones((30, 40)))
    before = read_tree(".")
    assert main(["fit", *arguments.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert read_tree(".") == before


def test_two_runs_cannot_share_an_output_directory(capsys):
    with lock_output_directory(Path("run")):
        assert main(TINY_FIT) == 2
    assert "another run" in capsys.readouterr().err


def test_colour_frames_are_fitted_with_whole_segments_held_out(report_calls, monkeypatch, capsys):
    scene = np.uint8(255 * striate.sample_images(color=True)[0])
    Path("frames").mkdir()
    for index in range(40):
        Image.fromarray(scene[100:120, 150 + index : 175 + index]).save(f"frames/{index}.png")
    monkeypatch.setattr("striate.images.clips.MAX_SEGMENT_VALUES", 1)
    assert main(["fit", "frames", *TINY_FIT[2:], "--color", "--frames", "2"]) == 0
    assert "Learned from 36 of 40 frames, and held out 4" in capsys.readouterr().err
    model = striate.load("run/model.npz")
    assert model.basis_images_.shape == (9, 2, 4, 4, 3)
    is_training = model.find_training_images([f"frames/{index}.png" for index in range(40)])
    assert np.flatnonzero(~is_training).tolist() == [20, 21, 22, 23]
    assert main(["encode", "run/model.npz", "frames", "--stride", "8"]) == 0
    clip = np.stack([scene[100:120, 150 + index : 175 + index] for index in range(40)])
    np.testing.assert_allclose(np.load("maps.npy"), model.encode(clip, 8), atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos", "--color"], "--color requires colour images"),
        (["photos/0.png", "--frames", "2"], "every input is a still image"),
        (["photos", "--frames", "4"], "the longest clip has 3"),
        (["photos", "--frames", "0"], "must be an integer >= 1, got 0"),
        (["--frames", "2"], "No video is built in"),
        (["photos", "--frame-views", "2", "--model", "ica"], "--frame-views 2 requires the outer-product model"),
    ],
)
def test_inputs_without_colour_or_frames_are_refused(arguments, message, capsys):
    assert main(["fit", *arguments, *TINY_OPTIONS]) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("options", "n_images", "n_originals"),
    [([], 3 * 3, 3), (["--holdout", "0", "--augment", "0"], 8, 8), (["--preset", "quick"], 8, 8)],
)
def test_built_in_default_trains_on_copies_of_three(options, n_images, n_originals, report_calls, monkeypatch):
    monkeypatch.setattr(sys.modules["striate.cli.fit"], "_BUILT_IN_COPY_COUNT", 2)
    assert main(["fit", "--patch-size", "4", "--steps", "3", "--bases", "9", "--units", "2", *options]) == 0
    assert report_calls[0].n_images_ == n_images
    assert report_calls[0].find_training_images(striate.sample_images()).sum() == n_originals


def test_augmented_run_resumes_only_with_the_same_copies(report_calls, capsys):
    assert main([*TINY_FIT, "--augment", "2"]) == 0
    assert "Learned from 3 of 3 images with 2 copies of each." in capsys.readouterr().err
    assert main([*TINY_FIT, "--augment", "2", "--resume"]) == 0
    assert main([*TINY_FIT, "--augment", "3", "--resume"]) == 2
    assert len(report_calls) == 1


@pytest.mark.parametrize("options", [["--augment", "-1"], ["--augment", "2", "--frames", "2"]])
def test_invalid_augment_option_exits_2(options, capsys):
    assert main([*TINY_FIT, *options]) == 2
    assert "--augment" in capsys.readouterr().err
