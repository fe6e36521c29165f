"""The calls that the `functions` benchmark times. A label gives the size of the smaller input."""

import io
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import striate
from benchmarks.common import fit_default_model
from striate.cli import main
from striate.models.registry import MODELS

Job = Callable[[int], Callable[[], Any]]
"""Maps a multiple of the input size to a call whose inputs are prepared. It may write to the working directory."""

_PRETRAINED_NAMES = ("outer-product", "hsbl", "sparse-coding")
_BENCHMARK_DIRECTORY = Path.cwd()


class Inputs:
    """Creates the inputs of the jobs on demand."""

    def __init__(self, data: Path) -> None:
        self.data = data
        self.files = striate.read_images(data / "bsd68")
        self.rng = np.random.default_rng(0)
        self.get_model = cache(self._load_model)

    def _load_model(self, name: str = "outer-product") -> Any:
        if name in _PRETRAINED_NAMES:
            return striate.load_pretrained(name)
        with chdir(_BENCHMARK_DIRECTORY):  # The cache of fitted models is relative to it.
            return fit_default_model(name, self.data / "kyoto")

    def sample_patches(self, n: int, size: int = 20) -> np.ndarray:
        return striate.sample_patches(self.files[:6], size, n, 0)

    def create_image(self, side: int, scale: int) -> np.ndarray:
        """Return `scale` noisy squares, one above the other."""
        square = self.files[0][:side, :side]
        return np.tile(square / square.max(), (scale, 1)) + 0.05 * self.rng.standard_normal((scale * side, side))

    def write_image(self, side: int, scale: int) -> str:
        Image.fromarray((255 * self.create_image(side, scale).clip(0, 1)).astype(np.uint8)).save(f"{scale}.png")
        return f"{scale}.png"

    def create_filters(self, n: int) -> np.ndarray:
        return self.get_model().basis_images_[np.arange(n) % 1000]

    def write_filters(self, n: int) -> str:
        np.save(f"{n}.npy", self.create_filters(n))
        return f"{n}.npy"

    def create_linear_units(self, n: int, shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
        weights = self.rng.standard_normal((np.prod(shape), n), np.float32)
        return lambda stimuli: stimuli.reshape(len(stimuli), -1) @ weights

    def fit_small_model(self, scale: int) -> Any:
        """Return a briefly trained two-layer model with 100 bases and 10 units for each multiple."""
        estimator = striate.OuterProduct(100 * scale, 10 * scale, n_steps=20, random_state=0)
        return striate.ImageModel(estimator, 20).fit(self.files[:6])

    def write_small_model(self, scale: int) -> str:
        striate.save(self.fit_small_model(scale), f"{scale}.npz")
        return f"{scale}.npz"

    def list_textures(self, count: int) -> tuple[list[Path], list[str]]:
        """Return `count` files from each of three classes, and their labels."""
        classes = sorted(path for path in (self.data / "kth_tips_grey").iterdir() if path.is_dir())[:3]
        paths = [path for directory in classes for path in sorted(directory.iterdir())[:count]]
        return paths, [path.parent.name for path in paths]

    def link_textures(self, count: int) -> str:
        for path, label in zip(*self.list_textures(count), strict=True):
            Path(f"textures-{count}", label).mkdir(parents=True, exist_ok=True)
            Path(f"textures-{count}", label, path.name).symlink_to(path)
        return f"textures-{count}"

    def fit_classifier(self) -> Any:
        return striate.TextureClassifier(n_folds=0).fit(*self.list_textures(4))

    def write_classifier(self) -> str:
        striate.save(self.fit_classifier(), "classifier.npz")
        return "classifier.npz"


def _repeat_call(count: int, function: Callable[..., Any], *arguments: Any) -> None:
    for _ in range(count):
        function(*arguments)


def _run_backward(module: Any, images: np.ndarray) -> None:
    import torch

    module(torch.tensor(images[:, None], dtype=torch.float32, requires_grad=True)).square().sum().backward()


def _run_command(*arguments: object) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        exit_code = main([*map(str, arguments), "--overwrite"])
    if exit_code:
        raise RuntimeError(f"The command exited with {exit_code}: {errors.getvalue()}")


def _create_input_jobs(inputs: Inputs) -> dict[str, Job]:
    files = inputs.files
    video = inputs.data / "video/flower.mp4"
    return {
        "read_image, 300×300": lambda scale: partial(striate.read_image, inputs.write_image(300, scale)),
        "read_images, 6 files": lambda scale: partial(list, files[: 6 * scale]),
        "sample_images, once": lambda scale: partial(_repeat_call, scale, lambda: list(striate.sample_images())),
        "augment_images, 4 copies of 6 files": lambda scale: (
            lambda: list(striate.augment_images(files[: 6 * scale], 4))
        ),
        "sample_patches, 10,000": lambda scale: partial(inputs.sample_patches, 10_000 * scale),
        "sample_patches in colour, 10,000": lambda scale: partial(
            striate.sample_patches, inputs.data / "cbsd68", 12, 10_000 * scale, 0, color=True
        ),
        "sample_patches of video, 10,000": lambda scale: partial(
            striate.sample_patches, video, 8, 10_000 * scale, 0, n_frames=6
        ),
        "Whitener.fit, 10,000": lambda scale: partial(
            striate.Whitener().fit, inputs.sample_patches(10_000 * scale).reshape(-1, 400)
        ),
        "load_pretrained, once": lambda scale: partial(_repeat_call, scale, striate.load_pretrained, "outer-product"),
        "save and load, once": lambda scale: partial(
            _repeat_call, scale, lambda: (striate.save(inputs.get_model(), "model.npz"), striate.load("model.npz"))
        ),
        "export_model, 100 bases": lambda scale: partial(striate.export_model, inputs.fit_small_model(scale), "m.mat"),
        "export_maps, 100×100": lambda scale: partial(
            striate.export_maps, inputs.get_model(), inputs.create_image(100, scale), "maps.npy"
        ),
    }


def _create_model_jobs(inputs: Inputs) -> dict[str, Job]:
    get_model = inputs.get_model

    def create_patch_job(name: str, method: str, n: int) -> Job:
        return lambda scale: partial(
            getattr(get_model(name), method), inputs.sample_patches(n * scale, get_model(name).patch_size)
        )

    def create_fit_job(images: Path, patch_size: int, **parameters: Any) -> Job:
        model = striate.ImageModel(striate.OuterProduct(200, 20, random_state=0), patch_size, **parameters)
        return lambda scale: partial(model.set_params(estimator__n_steps=10 * scale).fit, images)

    def create_qp_job(scale: int) -> Callable[[], Any]:
        B = get_model().estimator_.bases_
        energies = (get_model().preprocess(inputs.sample_patches(1000 * scale)) @ B.T) ** 2
        return partial(striate.solve_nonnegative_qp, (B @ B.T) ** 2, 1 - energies)

    def create_inpainting_job(scale: int) -> Callable[[], Any]:
        image = inputs.create_image(64, scale)
        return partial(get_model("hsbl").reconstruct, image, inputs.rng.random(image.shape) < 0.5)

    row_counts = {name: 100 if name == "covariance" else 1000 for name in MODELS}
    return {
        "fit, 10 steps": create_fit_job(inputs.data / "set12", 12),
        "fit in colour, 10 steps": create_fit_job(inputs.data / "cbsd68", 8, color=True),
        "fit to video, 10 steps": create_fit_job(inputs.data / "video/flower.mp4", 6, n_frames=4),
        **{f"{name} transform, {n}": create_patch_job(name, "transform", n) for name, n in row_counts.items()},
        **{f"{name} score, {n // 5}": create_patch_job(name, "score", n // 5) for name, n in row_counts.items()},
        "score_held_out, 1000": lambda scale: partial(
            striate.score_held_out, get_model().estimator_, get_model().preprocess(inputs.sample_patches(1000 * scale))
        ),
        "hsbl sample, 1000": lambda scale: partial(get_model("hsbl").sample, 1000 * scale),
        "encode, 300×300 at stride 4": lambda scale: partial(get_model().encode, inputs.create_image(300, scale), 4),
        **{
            f"{name} reconstruct, 128×128": lambda scale, name=name: partial(
                get_model(name).reconstruct, inputs.create_image(128, scale)
            )
            for name in ("hsbl", "sparse-coding")
        },
        "hsbl reconstruct with a mask, 64×64": create_inpainting_job,
        **{
            f"{name} to_torch, forward and backward, one 64×64 image at stride 4": lambda scale, name=name: partial(
                _run_backward, get_model(name).to_torch("code", 4), inputs.sample_patches(scale, 64)
            )
            for name in _PRETRAINED_NAMES
        },
        "solve_nonnegative_qp, 1000 at K=1000": create_qp_job,
        "sparse_bayesian_learning, 20 at 64×128": lambda scale: partial(
            striate.sparse_bayesian_learning,
            inputs.rng.standard_normal((128, 64)),
            inputs.rng.laplace(size=(20 * scale, 64)),
            0.1,
        ),
    }


def _create_measurement_jobs(inputs: Inputs) -> dict[str, Job]:
    images = inputs.files[:6]

    def create_filter_job(name: str) -> Job:
        return lambda scale: partial(getattr(striate, name), inputs.create_filters(200 * scale))

    def create_probe_job(name: str, shape: tuple[int, ...], *arguments: Any, **options: Any) -> Job:
        return lambda scale: partial(
            getattr(striate, name), inputs.create_linear_units(20 * scale, shape), *arguments, **options
        )

    def write_page(create_page: Callable[[Any], Any], record: Any) -> None:
        create_page(record).save("page.html")

    def compare_small_models(scale: int) -> Callable[[], Any]:
        return partial(striate.compare_models, {"a": inputs.fit_small_model(scale), "b": inputs.get_model()}, images)

    return {
        **{f"{name}, 200": create_filter_job(name) for name in ("fit_gabors", "measure_spectra", "measure_filters")},
        "probe, 20 linear units": create_probe_job("probe", (20, 20), 20, rectify="abs"),
        "probe_color, 20 linear units": create_probe_job("probe_color", (12, 12, 3), 12),
        "probe_motion, 20 linear units": create_probe_job("probe_motion", (6, 12, 12), 12, 6),
        "score_v1, 20 linear units": create_probe_job("score_v1", (20, 20), 20),
        "compare_tuning, 20 linear units": lambda scale: partial(
            striate.compare_tuning, striate.probe(inputs.create_linear_units(20 * scale, (20, 20)), 20, rectify="abs")
        ),
        "find_best_patches, 2000": lambda scale: partial(
            striate.find_best_patches, inputs.get_model(), inputs.sample_patches(2000 * scale)
        ),
        "find_optimal_stimuli, 10 units": lambda scale: partial(
            striate.find_optimal_stimuli, inputs.fit_small_model(scale)
        ),
        "separate_regions, 200": lambda scale: partial(
            striate.separate_regions, images[0], {"model": inputs.get_model().transform}, 20, n=200 * scale
        ),
        "study_model, 100 bases": lambda scale: partial(striate.study_model, inputs.fit_small_model(scale), images),
        "model_page, 100 bases": lambda scale: partial(
            write_page, striate.model_page, striate.study_model(inputs.fit_small_model(scale), images)
        ),
        "compare_models, 100 bases": compare_small_models,
        "comparison_page, 100 bases": lambda scale: partial(
            write_page, striate.comparison_page, compare_small_models(scale)()
        ),
    }


def _create_application_jobs(inputs: Inputs) -> dict[str, Job]:
    def create_image_job(name: str, *arguments: Any) -> Job:
        return lambda scale: partial(getattr(striate, name), inputs.create_image(300, scale), *arguments)

    return {
        "estimate_sigma, 300×300": create_image_job("estimate_sigma"),
        "estimate_noise, 300×300": create_image_job("estimate_noise"),
        "denoise, 300×300": create_image_job("denoise", 0.05),
        "TextureFeatures, 6 photographs": lambda scale: partial(
            striate.TextureFeatures().fit(inputs.files[:2]).transform, list(inputs.files[: 6 * scale])
        ),
        "TextureClassifier.fit, 12 images": lambda scale: partial(
            striate.TextureClassifier().fit, *inputs.list_textures(4 * scale)
        ),
        "TextureClassifier.segment, 200×200": lambda scale: partial(
            inputs.fit_classifier().segment, inputs.create_image(200, scale)
        ),
    }


def _create_command_jobs(inputs: Inputs) -> dict[str, Job]:
    """Commands run inside the benchmark's process, so only their first call includes imports."""
    images = inputs.data / "set12"
    arguments: dict[str, Callable[[int], list[object]]] = {
        "fit, 100 bases": lambda scale: [images, "--bases", 100 * scale, "--units", 10 * scale, "--steps", 20],
        "report, 100 bases": lambda scale: [inputs.write_small_model(scale), images],
        "compare, 100 bases": lambda scale: [inputs.write_small_model(scale), "outer-product", "--images", images],
        "measure, 100 filters": lambda scale: [inputs.write_filters(100 * scale)],
        "encode, 100×100": lambda scale: ["outer-product", inputs.write_image(100, scale)],
        "reconstruct, 128×128": lambda scale: ["hsbl", inputs.write_image(128, scale), "out.png"],
        "export, 100 bases": lambda scale: [inputs.write_small_model(scale)],
        "denoise, 300×300": lambda scale: [inputs.write_image(300, scale), "out.png"],
        "denoise-fit, 1 step": lambda scale: [images, "--steps", scale, "--batch-size", 4, "--pretrained"],
        "texture fit, 12 images": lambda scale: [inputs.link_textures(4 * scale)],
        "texture predict, 12 images": lambda scale: [inputs.write_classifier(), inputs.link_textures(4 * scale)],
        "texture segment, 200×200": lambda scale: [inputs.write_classifier(), inputs.write_image(200, scale)],
        "reproduce, quick, 6 images": lambda scale: [
            "garrigues",
            *(frame.path for frame in inputs.files.frames[: 6 * scale]),
            "--quick",
        ],
    }

    def create_job(label: str) -> Job:
        return lambda scale: partial(_run_command, *label.partition(",")[0].split(), *arguments[label](scale))

    return {f"striate {label}": create_job(label) for label in arguments}


def create_jobs(data: Path) -> dict[str, Job]:
    """Return every job by its label."""
    inputs = Inputs(data)
    return (
        _create_input_jobs(inputs)
        | _create_model_jobs(inputs)
        | _create_measurement_jobs(inputs)
        | _create_application_jobs(inputs)
        | _create_command_jobs(inputs)
    )
