from contextlib import nullcontext

import numpy as np
import pytest
from file_support import write_png

from striate.cli.inputs import read_input_images, read_sound_images, report_failed_files
from striate.cli.output_directory import lock_output_directory, lock_output_file, open_training_run
from striate.exceptions import CheckpointMismatchError
from striate.persistence import storage

# What exists, whether it matches the run, and the outcome with no flag, --overwrite, --resume and both.
POLICY = [
    ("", True, ["start", "start", "start", "start"]),
    ("checkpoint", True, ["refuse", "start", "continue", "continue"]),
    ("checkpoint", False, ["refuse", "start", "refuse", "start"]),
    ("checkpoint model", True, ["refuse", "start", "continue", "continue"]),
    ("model report", True, ["refuse", "start", "keep", "keep"]),
    ("model", True, ["refuse", "start", "keep", "keep"]),
    ("model report", False, ["refuse", "start", "refuse", "start"]),
    ("report", True, ["refuse", "start", "refuse", "start"]),
]


@pytest.mark.parametrize("flags", range(4))
@pytest.mark.parametrize(("existing", "matches", "outcomes"), POLICY)
def test_resume_and_overwrite_policy(existing, matches, outcomes, flags, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "save", lambda model, path: path.write_text(model))
    monkeypatch.setattr(storage, "load", lambda path: path.read_text())
    for name in existing.split():
        (tmp_path / name).write_text("keep")
    model, report, checkpoint = (tmp_path / name for name in ("model", "report", "checkpoint"))

    def fit(resume):
        if resume and not matches:
            raise CheckpointMismatchError("other settings")
        return "continue" if resume else "start"

    expected = outcomes[flags]
    with (
        pytest.raises((FileExistsError, CheckpointMismatchError)) if expected == "refuse" else nullcontext(),
        open_training_run(tmp_path, [model, report], [checkpoint], resume=flags > 1, overwrite=flags % 2 == 1) as run,
    ):
        assert run.fit_model(model, checkpoint, fit, lambda saved: matches) == expected
        assert run.had_finished == (expected == "keep")
    if expected == "refuse":
        assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(existing.split(), "keep")
    else:
        assert (model.read_text(), checkpoint.exists()) == (expected, False)


def test_a_lock_excludes_other_runs_and_leaves_nothing(tmp_path):
    directory = tmp_path / "a/b"
    with lock_output_directory(directory):
        for _ in range(2):  # A refused run must not remove the lock.
            with pytest.raises(FileExistsError, match="another run"), lock_output_directory(directory):
                pass
    with lock_output_file(directory / ("x" * 250), overwrite=False), lock_output_file(directory / "y", False):
        assert len(list(directory.iterdir())) == 2
    assert not list(tmp_path.iterdir())


def test_commands_report_skipped_and_unreadable_files(tmp_path, capsys):
    write_png(tmp_path / "a.png", np.eye(8, dtype=np.uint8))
    (tmp_path / "b.heic").touch()
    assert len(read_input_images([tmp_path])) == 1
    assert "1 .heic" in capsys.readouterr().err
    np.save(tmp_path / "c.npy", [np.eye(8), np.full((8, 8), np.nan)])
    (tmp_path / "d.png").touch()
    images, errors = read_sound_images([tmp_path])
    assert [frame.path.name for frame in images.frames] == ["a.png"]
    with pytest.raises(ValueError, match="2 of 3 files"):
        report_failed_files(errors, 1)
    output = capsys.readouterr().err
    assert "c.npy" in output
    assert "d.png" in output
