"""`striate report`, `measure`, `compare` and `reproduce`, and the images behind the report of `striate fit`."""

import csv
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from support import create_gabor

import striate
from striate.cli import main
from striate.cli.output_directory import lock_output_file
from striate.physiology.stimuli import compute_energy_responses, sample_gabors

NETWORK_SOURCE = """
from striate.physiology.stimuli import compute_energy_responses

def respond(patches):
    return 3 + compute_energy_responses(patches)
"""


@pytest.fixture(autouse=True)
def _create_workspace(tmp_path, monkeypatch, photographs, fitted):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("photos").mkdir()
    for index, image in enumerate(photographs[:3]):
        Image.fromarray(np.uint8(255 * image[:90, 40:150])).save(f"photos/{index}.png")
    striate.save(fitted, "model.npz")
    Path("network.py").write_text(NETWORK_SOURCE)


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_page(path):
    return Path(path).read_text(encoding="utf-8")


def read_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("report model.npz photos --region 1,2,3", "x,y,width,height"),
        ("report model.npz photos --region 0,0,50,50 --region 0,0,500,50", "must lie inside"),
        ("report model.npz photos --pixels-per-degree 0", "--pixels-per-degree must be"),
        ("report model.npz photos --out photos/0.png --overwrite", "input"),
        ("report model.npz flat.npy", "flat or smaller"),
        ("measure flat.npy", "square filters"),
        ("measure nan.npy", "NaN"),
        ("measure network.py", "network.py:NAME"),
        ("measure network.py:respond", "--size"),
        ("measure network.py:absent --size 8", "no function named 'absent'"),
        ("measure absent.py:respond --size 8", "absent.py does not exist"),
        ("measure network.py:respond --size 8 --out network.py --overwrite", "input"),
        ("fit photos --holdout 1", "--holdout must be in [0, 1)"),
        ("compare --images photos", "No model"),
        ("compare model.npz model.npz --images photos --label a --label a", "2 different names"),
        ("reproduce qi-hu-2014 photos/0.png", "at least two"),
        ("reproduce qi-hu-2014 photos --out photos", "not empty"),
    ],
)
def test_invalid_input_exits_2_with_one_line_and_writes_nothing(arguments, cause, tmp_path, capsys):
    np.save("nan.npy", np.full((30, 30), np.nan))
    np.save("flat.npy", np.ones((30, 40)))
    before = read_directory(tmp_path)
    assert main(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert read_directory(tmp_path) == before


def test_fit_reports_on_held_out_images_by_default(photographs):
    np.save("stack.npy", [photographs[2][10 * index : 10 * index + 30, 80:120] for index in range(20)])
    options = ["--model", "scale-mixture", "--patch-size", "4", "--steps", "2"]
    assert main(["fit", "stack.npy", *options]) == 0
    is_training = striate.load("run/model.npz").find_training_images("stack.npy")
    assert np.flatnonzero(~is_training).tolist() == [5, 15]
    page = read_page("run/report.html")
    assert "On 2 held-out images, the model gains" in page
    assert re.findall(r"stack\.npy\[(\d+)\]", page) == ["5", "15"]
    assert main(["fit", "stack.npy", *options, "--resume"]) == 0
    assert main(["fit", "stack.npy", *options, "--resume", "--holdout", "0"]) == 2


def test_two_runs_cannot_write_the_same_page(capsys):
    with lock_output_file(Path("report.html"), overwrite=False):
        assert main(["report", "model.npz", "photos"]) == 2
    assert "another run" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["<b>&.npy", "three.mat"])
def test_measure_reads_a_stack_in_the_layout_of_its_format(name):
    stack = np.array(
        [create_gabor(16, 6, 8, 0.5, 0.2, 0, 2, 3), create_gabor(16, 9, 7, 2, 0.3, 1, 2, 3), np.zeros((16, 16))]
    )
    np.save("<b>&.npy", stack)
    savemat("three.mat", {"W": np.moveaxis(stack, 0, -1)})
    assert main(["measure", name, "--csv", "tables"]) == 0
    rows = read_rows("tables/filters.csv")
    assert [float(row["orientation_degrees"]) for row in rows[:2]] == pytest.approx(np.degrees([0.5, 2]), abs=0.1)
    assert float(rows[2]["r2"]) == 0
    assert "<b>" not in read_page("filters.html")


def test_measure_scores_a_function_from_a_file():
    options = ["--size", "12", "--csv", "tables", "--figures", "figures", "--figure-format", "svg"]
    assert main(["measure", "network.py:respond", *options, "--figure-width", "single"]) == 0
    [row] = read_rows("tables/v1-score.csv")
    assert float(row["V1 score"]) == pytest.approx(striate.score_v1(compute_energy_responses, 12).score, abs=0.005)
    assert [float(row["baseline"]) for row in read_rows("tables/units.csv")] == [3] * 4
    assert 'width="252.28' in read_page("figures/overview.svg")


def test_report_with_baselines_and_chosen_regions(capsys):
    Path("photos/other.heic").write_bytes(b"")
    regions = ["--region", "0,0,40,40", "--region", "50,40,40,40"]
    assert main(["report", "model.npz", "photos", "--baselines", *regions, "--csv", "tables"]) == 0
    assert "ICA basis images" in read_rows("tables/filter-findings.csv")[0]
    assert "chance is 50%" in read_page("report.html")
    assert len(read_rows("tables/units.csv")) == 8
    assert [row["image"] for row in read_rows("tables/images.csv")] == [f"photos/{index}.png" for index in range(3)]
    assert "Skipped 1 file" in capsys.readouterr().err


def test_compare_labels_models_and_leaves_out_training_images(capsys):
    for name, estimator in {"a.npz": striate.ICA(n_steps=9), "b.npz": striate.HSBL(n_units=3, n_steps=9)}.items():
        striate.save(striate.ImageModel(estimator.set_params(random_state=0), 4).fit("photos/0.png"), name)
    np.savez("gabors.npz", filters=sample_gabors(4, 8))
    labels = ["_$a^$", "<b>", "-45", "network"]
    models = ["a.npz", "b.npz", "gabors.npz", "network.py:respond", *(f"--label={label}" for label in labels)]
    assert main(["compare", *models, "--size", "8", "--images", "photos", "--csv", "tables"]) == 0
    rows = read_rows("tables/comparison.csv")
    assert [row["name"] for row in rows] == labels
    assert [row["likelihood"] for row in rows] == ["exact", "lower bound", "none", "none"]
    assert [bool(row["bits/dim"]) for row in rows] == [True, True, False, False]
    assert [row["image"] for row in read_rows("tables/images.csv")] == ["photos/1.png", "photos/2.png"]
    assert "1 of the 3 given images were used in training" in capsys.readouterr().err
    assert "<b>" not in read_page("compare.html")


def test_reproduce_qi_hu_reports_the_measured_verdict():
    assert main(["reproduce", "qi-hu-2014", "photos", "--quick", "--out", "paper"]) == 0
    assert {f"figure-{n}.pdf" for n in range(1, 7)} <= {path.name for path in Path("paper/figures").iterdir()}
    paper = striate.load("paper/paper.npz")
    assert (paper.estimator_.recipe, paper.n_images_, paper.contrast_) == ("paper", 2, False)
    [claim] = [row for row in read_rows("paper/tables/claims.csv") if row["measure"] == "phase minimum"]
    expected = striate.probe(paper.transform, paper.patch_size).phase_minimum
    assert float(claim["published recipe"]) == pytest.approx(expected, abs=1e-6)
    assert claim["verdict"] == ("reproduced" if expected >= 0.6 else "NOT reproduced")


def test_reproduce_garrigues_reports_the_measured_verdict_and_resumes(capsys):
    arguments = ["reproduce", "garrigues", "photos", "--quick", "--out", "slides"]
    assert main(arguments) == 0
    models = {row["name"]: row for row in read_rows("slides/tables/comparison.csv")}
    assert len(models) == 9
    n_bases, n_dimensions = striate.load("slides/hsbl-overcomplete.npz").estimator_.bases_.shape
    assert n_bases == 2 * n_dimensions
    assert striate.load("slides/hsbl-slides.npz").estimator_.rule == "slides"
    claims = {row["measure"]: row for row in read_rows("slides/tables/claims.csv")}
    assert claims["correlation of magnitudes"]["verdict"] == "reproduced"
    slides, ica = (float(models[name]["sparsity index"]) for name in ("hsbl-slides", "ica-laplace"))
    assert float(claims["mean sparsity index"]["published recipe"]) == slides
    assert claims["mean sparsity index"]["verdict"] == ("reproduced" if slides > ica else "NOT reproduced")

    Path("slides/report.html").unlink()
    assert main([*arguments, "--resume", "--seed", "1"]) == 2
    capsys.readouterr()
    assert main([*arguments, "--resume"]) == 0
    assert capsys.readouterr().err.count("had already finished") == 9
    assert Path("slides/report.html").exists()
