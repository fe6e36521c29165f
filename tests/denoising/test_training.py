import numpy as np
import pytest
from device_support import ForbidHostData
from scipy.special import expit

import striate
from striate.cli import main
from striate.denoising import activations, denoiser, initialization, network

torch = pytest.importorskip("torch")
SMALL = {"batch_size": 8, "crop_size": 16}


@pytest.fixture
def small_networks(monkeypatch):
    monkeypatch.setattr(initialization, "_PASS_SIZES", dict.fromkeys(("grey", "colour"), ((2, 48, 8, 1), (4, 8, 8, 1))))
    monkeypatch.setattr(initialization, "_NOISE_FILTER_COUNT", 4)
    monkeypatch.setattr(initialization, "_NOISE_WIDTH", 8)


def test_compiled_activations_equal_their_formulas(rng):
    c, z, mean = np.float32(rng.standard_normal((3, 50, 16)) * np.logspace(-4, 2, 16))
    variance = np.float32(rng.uniform(1e-4, 3, c.shape))
    bias, own = rng.standard_normal((2, 16), np.float32)
    energy = np.log1p(np.float64(c) ** 2 / variance)
    np.testing.assert_allclose(activations.compute_features(c, variance, np.float32)[0], energy, atol=1e-5)
    expected = (c - np.sqrt(variance) * mean) * expit(-(z + bias + own * energy))
    np.testing.assert_allclose(activations.extract_noise(c, variance, z, mean, bias, own), expected, 1e-4, 1e-5)


@pytest.mark.parametrize(("name", "plane_count"), initialization.PLANE_COUNTS.items())
def test_numpy_and_pytorch_compute_the_same_forward_pass(name, plane_count, rng):
    weights = network.select_weights(denoiser.load_default_denoiser().weights_, name)
    image = 3 * rng.standard_normal((1, 40, 56, plane_count), np.float32)
    variance = np.float32(rng.uniform(0.5, 2, (1, 20, 28, 5 * plane_count)))
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    expected = network.predict_noise(tensors, torch.from_numpy(image), torch.from_numpy(variance))
    np.testing.assert_allclose(
        network.predict_noise(network.prepare_weights(weights), image, variance), expected, atol=2e-3
    )


def test_simulated_noise_has_its_declared_level_and_no_bias(colour):
    from striate.denoising.simulation.batches import sample_batch
    from striate.denoising.simulation.primitives import RandomSource

    tiles = torch.from_numpy(colour[None, :, :192] / 255).movedim(3, 1)
    batch = sample_batch(RandomSource(torch.Generator().manual_seed(0)), tiles, 3, 50, 64)
    noise = batch.noisy - batch.target
    deviation = noise.std((1, 2, 3))
    is_declared = batch.sigma.ravel() > 0
    assert 10 < is_declared.sum() < 25
    np.testing.assert_allclose(deviation[is_declared], batch.sigma.ravel()[is_declared], rtol=0.03)
    assert np.quantile((noise.mean((1, 2, 3)).abs() / deviation)[deviation > 0], 0.8) < 0.1
    assert (deviation == 0).sum() == batch.has_grain.sum() == 4


@pytest.mark.usefixtures("small_networks")
def test_training_reduces_the_error(photographs, grey, psnr, rng, monkeypatch):
    monkeypatch.setattr(denoiser, "_LEARNING_RATE", 0.05)
    noisy = grey + 25 * rng.standard_normal(grey.shape)
    models = [striate.Denoiser(n_steps, batch_size=16, crop_size=32).fit(photographs[3:]) for n_steps in (1, 60)]
    before, after = (psnr(striate.denoise(noisy, 25, model), grey) for model in models)
    assert after > before + 1


@pytest.mark.usefixtures("small_networks")
def test_training_resumes_exactly(photographs, colour, tmp_path):
    def interrupt(progress):
        if progress.step == 3:
            raise KeyboardInterrupt

    images = [colour, photographs[5]]
    checkpoint = tmp_path / "checkpoint.npz"
    random_state = torch.random.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        striate.Denoiser(6, **SMALL).fit(images, callback=interrupt, checkpoint=checkpoint)
    early = striate.load(checkpoint)
    striate.save(striate.Denoiser(6, n_jobs=1, **SMALL).fit(images, checkpoint=checkpoint), tmp_path / "model.npz")
    trained = striate.load(tmp_path / "model.npz")
    np.testing.assert_equal(trained.weights_, striate.Denoiser(6, **SMALL).fit(images).weights_)
    assert torch.equal(torch.random.get_rng_state(), random_state)
    assert not np.array_equal(early.weights_["colour/0/drive"], trained.weights_["colour/0/drive"])


@pytest.mark.usefixtures("small_networks")
def test_a_denoiser_trained_on_grey_denoises_colour_plane_by_plane(grey, colour, psnr, rng):
    model = striate.Denoiser(2, **SMALL).fit([grey])
    assert all(name.startswith("grey/") for name in model.weights_)
    noisy = colour + 25 * rng.standard_normal(colour.shape)
    assert psnr(striate.denoise(noisy, model=model), colour) > psnr(noisy, colour) + 0.5


def test_denoise_fit_starts_from_the_shipped_weights_and_knows_a_finished_run(grey, rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("clean.npy", grey)
    command = ["denoise-fit", "clean.npy", "--steps", "1", "--pretrained", "--batch-size", "4", "--crop-size", "16"]
    assert main(command) == 0
    noisy = 4.0 * rng.poisson(grey / 4)
    difference = striate.denoise(noisy, model=striate.load("denoiser.npz")) - striate.denoise(noisy)
    assert 0 < difference.std() < 1
    assert main([*command, "--resume"]) == 0
    assert "already finished" in capsys.readouterr().err
    np.save("clean.npy", grey[::-1])
    assert main([*command, "--resume"]) == 2


@pytest.mark.parametrize(
    ("options", "side", "message"),
    [({"batch_size": 3}, 64, "batch_size"), ({"crop_size": 40}, 64, "multiple of 16"), ({}, 63, "smaller than 64")],
)
def test_invalid_training_input_raises_value_error(options, side, message):
    with pytest.raises(ValueError, match=message):
        striate.Denoiser(1, **options).fit([np.eye(side)])


@pytest.mark.usefixtures("small_networks")
def test_a_training_step_runs_on_the_meta_device(rng, monkeypatch):
    from striate.denoising.learner import NetworkLearner

    generator = torch.Generator()
    monkeypatch.setattr(torch, "Generator", lambda device: generator)  # The meta device has no generator of its own.
    initial_weights = initialization.create_weights("colour", rng)
    weights = {name: torch.from_numpy(array).to("meta") for name, array in initial_weights.items()}
    learner = NetworkLearner(weights, torch.empty(2, 3, 320, 320, device="meta"), 3, **SMALL)
    learner.start_step(seed=0, learning_rate=0.01)
    with ForbidHostData():
        learner.start_step(seed=1, learning_rate=0.01)
    assert learner.collect_losses().is_meta
