import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from skimage import data

import striate
from striate.cli import main


@pytest.fixture(autouse=True)
def _write_stack(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    clean = data.camera()[:96, 200:328] + 500.0
    stack = np.uint16([clean + rng.normal(0, sigma, clean.shape) for sigma in (8, 24)])
    stack[0, 10, 10] = 9000
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "CYX"})


def test_the_noise_of_each_channel_and_the_hot_pixel_count_are_printed(capsys):
    assert main(["denoise", "in.tif", "out.tif", "--plot", "noise.png"]) == 0
    output = capsys.readouterr().err
    np.testing.assert_allclose(np.float64(re.findall(r"channel \d: noise ([\d.]+)", output)), [8, 24], rtol=0.1)
    assert "1 hot pixel" in output
    assert Path("noise.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("options", [["--plot", "noise.txt"], ["--plot", "noise.png", "--sigma", "3"]])
def test_an_invalid_plot_request_writes_nothing(options, capsys):
    assert main(["denoise", "in.tif", "out.tif", *options]) == 2
    assert "--plot" in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["in.tif"]


def test_the_plot_draws_the_model():
    from matplotlib.figure import Figure

    noise = striate.estimate_noise(tifffile.imread("in.tif")[1])
    axes = striate.figures.plot_noise_model(Figure().subplots(1, 2), noise)
    np.testing.assert_array_equal(axes[1].lines[0].get_ydata(), noise.sigma_by_band[:, 0])
