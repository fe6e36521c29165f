"""The trained denoiser, as a model that can be fitted, saved and loaded."""

from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from striate._validation import check_choice, check_count, import_extra
from striate.denoising.initialization import create_weights
from striate.denoising.network import Weights
from striate.denoising.noise_network import CELL_SIZE
from striate.exceptions import InvalidInputError, format_parameter
from striate.io.files import PathLike

_LEARNING_RATE = 0.01
_FINE_TUNING_RATE = 0.001


@dataclass(eq=False)
class Denoiser:
    """The weights of the denoising and noise-estimating networks. Pass a fitted one to `denoise` as `model`.

    Fitting requires the `torch` extra, and using the result does not. There is one pair of networks for grey images and
    one for colour. The colour pair is trained only if the images include colour ones.

    Parameters
    ----------
    n_steps : int
        The number of training steps.
    random_state : int, generator or None
        The seed of the initial weights, the crops and the simulated noise.
    n_jobs : int, optional
        The number of threads. The default is every available core.
    device : str, optional
        The PyTorch device that trains the networks, such as "cuda". The default is the CPU.
    batch_size : int
        The number of crops that each network sees in a step, at least 4.
    crop_size : int
        The side of a crop in pixels, a multiple of 16.
    pretrained : bool
        Whether to start from the shipped weights, at a tenth of the learning rate, instead of random ones.

    Attributes
    ----------
    weights_ : dict of ndarray
        The weights, named "<grey or colour>/<pass index or noise>/<role>".
    history_ : dict of ndarray
        "stage", "objective" and each network's two losses, with one entry for each step.
    data_digest_ : int
        A checksum of the training tiles.

    Examples
    --------
    >>> import striate
    >>> striate.Denoiser(n_steps=500, pretrained=True).get_params()["crop_size"]
    64
    """

    n_steps: int = 10_000
    random_state: Any = 0
    n_jobs: int | None = None
    device: Any = None
    batch_size: int = 8
    crop_size: int = 64
    pretrained: bool = False
    weights_: Weights = field(init=False, repr=False)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments.

        Parameters
        ----------
        deep : bool
            Unused. It is scikit-learn's signature; inheriting it would double the start-up time of `denoise`.

        Returns
        -------
        dict
        """
        return {item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def fit(
        self, images: Any, *, callback: Any = None, checkpoint: PathLike | None = None, resume: bool = True
    ) -> Self:
        """Train on clean images, to which noise of every supported kind is added.

        Parameters
        ----------
        images : sequence of arrays, or path
            Clean grey or RGB images. Those under 64×64 pixels are skipped.
        callback : callable, optional
            Called with a `Progress` after each step.
        checkpoint : path, optional
            A file that is written periodically during training.
        resume : bool
            Whether to continue from `checkpoint` if it exists.

        Returns
        -------
        Denoiser
            This model.
        """
        from striate.denoising.training import DenoisingStage, TileSource
        from striate.training import Trainer, get_settings
        from striate.training.progress_bar import show_training_progress

        import_extra("torch", "torch", "training a denoiser")
        check_count("batch_size", self.batch_size, 4)
        check_choice("pretrained", self.pretrained, (False, True))
        if check_count("crop_size", self.crop_size, CELL_SIZE) % CELL_SIZE:
            raise InvalidInputError(f"{format_parameter('crop_size')} must be a multiple of 16, got {self.crop_size}.")
        device = self.device or "cpu"

        def build_stages(source: TileSource) -> list[DenoisingStage]:
            rate = _FINE_TUNING_RATE if self.pretrained else _LEARNING_RATE
            sizes: dict[str, Any] = {"batch_size": self.batch_size, "crop_size": self.crop_size}
            return [DenoisingStage(name="tuning", learning_rate=rate, tiles=source.tiles, device=device, **sizes)]

        with show_training_progress("Denoiser", callback) as report_step:
            trainer = Trainer(
                n_steps=self.n_steps,
                random_state=self.random_state,
                n_jobs=self.n_jobs,
                device=device,
                callback=report_step,
                checkpoint=checkpoint,
                resume=resume,
            )
            result = trainer.run(
                settings=get_settings(self),
                build_source=lambda seed: TileSource(images),
                build_stages=build_stages,
                initialize_state=self._create_initial_state,
                build_snapshot=lambda partial: replace(self)._set_fitted_state(partial),
            )
        return self._set_fitted_state(result)

    def is_same_run(self, saved: Any, images: Any) -> bool:
        """Return whether a fitted model is the result of `self.fit(images)`.

        Parameters
        ----------
        saved : object
            A fitted model, such as the result of `load`.
        images : sequence of arrays, or path
            The training images.

        Returns
        -------
        bool
        """
        from striate.denoising.training import TileSource
        from striate.training import have_same_settings

        return have_same_settings(self, saved) and getattr(saved, "data_digest_", None) == TileSource(images).digest

    def _create_initial_state(self, source: Any, seed: int) -> Weights:
        if self.pretrained:
            # The shipped network for white noise is not trained here, so it would hide the result of this fit.
            shipped = load_default_denoiser().weights_
            return {name: array.copy() for name, array in shipped.items() if not name.startswith("white/")}
        rng = np.random.default_rng(seed)
        return {
            f"{network}/{name}": array
            for network in source.tiles
            for name, array in create_weights(network, rng).items()
        }

    def _set_fitted_state(self, result: Any) -> Self:
        self.weights_ = {name: array for name, array in result.parameters.items() if ":" not in name}
        self.history_ = result.history
        self.data_digest_ = result.source.digest
        return self


@cache
def load_default_denoiser() -> Denoiser:
    """Return the denoiser that ships with the package. Its weights are stored in half precision."""
    denoiser = Denoiser()
    with np.load(Path(__file__).with_name("default.npz"), allow_pickle=False) as archive:
        denoiser.weights_ = {name: array.astype(np.float32) for name, array in archive.items()}
    return denoiser
