"""An estimator combined with the preprocessing of image patches."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from striate._validation import check_choice, check_count, resolve_seed
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.clips import find_runs
from striate.images.datasets import ImageSet
from striate.images.fingerprints import match_checksums
from striate.images.patch_format import PatchFormat
from striate.images.patch_whitening import fit_patch_whitener
from striate.images.patches import PatchSampler
from striate.images.whitening import Whitener
from striate.io.archive import read_archive
from striate.io.files import PathLike, expand_path
from striate.io.serialization import deserialize
from striate.models.base import BaseModel, RowFunction, get_block_size
from striate.models.cloning import clone_keeping_fitted
from striate.models.image_maps import ImageMapsMixin
from striate.models.image_source import ImageSource, Preprocessing
from striate.models.image_synthesis import ImageSynthesisMixin
from striate.models.layers import build_layer_function, count_responses
from striate.models.pixel_likelihood import compute_pixel_log_likelihood
from striate.models.registry import PRESETS, get_model_class
from striate.runtime.devices import to_device, to_host, use_device
from striate.runtime.threads import limit_threads, map_rows, parallel_map
from striate.training import Callback, TrainingResult, get_settings, have_same_settings
from striate.training.progress_bar import show_training_progress

_MIN_PATCH_SIZE = 3
_MIN_WHITENING_PATCHES = 50_000
_WHITENING_PATCHES_PER_PIXEL = 20
_SCORE_PATCHES = 5000
_MIN_PRESET_PATCH_SIZE = 6


class ImageModel(ImageMapsMixin, ImageSynthesisMixin, BaseEstimator):
    """An estimator that is trained on images and applied to patches.

    Each image is standardised to zero mean and unit variance. Each patch then has the mean of each channel removed,
    is whitened, and optionally has its contrast normalised. Training samples new patches at every step.

    A patch has `patch_shape`, which is `([n_frames,] patch_size, patch_size[, 3])`.

    Parameters
    ----------
    estimator : BaseModel
        The model of the preprocessed patches. A clone of it is fitted. Its `random_state`, `n_jobs` and `device`
        apply to the whole fit.
    patch_size : int
        The side of a patch, in pixels.
    whitener : Whitener, optional
        An unfitted whitener supplies the settings. A fitted one is used unchanged, and `sklearn.base.clone` keeps
        it fitted. The default keeps 99% of the variance, and depends only on the images, patch shape and seed.
        Unless `n_components` is set, further components are kept for colour and for motion, which have little
        variance.
    contrast : {"auto", True, False}
        Whether to normalise the contrast of each patch. "auto" does so except for generative models, which
        describe the contrast.
    log : bool
        Whether to take the logarithm of each image first, as is usual for linear luminance.
    color : bool
        Whether patches are RGB instead of grey.
    n_frames : int
        The number of consecutive video frames in a patch.
    frame_views : int
        If greater than 1, `OuterProduct` is trained on videos, and this many successive frames replace the shifted
        views of each patch. The fitted model still applies to still images.

    Attributes
    ----------
    estimator_ : BaseModel
        The fitted estimator.
    whitener_ : Whitener
        The fitted whitener.
    contrast_ : bool
        Whether contrast is normalised.
    n_images_ : int
        The number of training images or frames that were at least as large as a patch and not flat.
    image_checksums_ : ndarray of shape (n_given_images,)
        A checksum of each image or frame passed to `fit`. Absent from files of version 0.1.0.

    Examples
    --------
    >>> import striate
    >>> images = striate.sample_images()[:2]
    >>> estimator = striate.SparseCoding(n_bases=20, n_steps=10, random_state=0)
    >>> model = striate.ImageModel(estimator, patch_size=4).fit(images)
    >>> model.basis_images_.shape
    (20, 4, 4)
    >>> model.encode(images[0], stride=4).shape
    (128, 128, 20)
    """

    estimator_: BaseModel
    whitener_: Whitener
    contrast_: bool
    n_images_: int
    image_checksums_: np.ndarray

    def __init__(
        self,
        estimator: BaseModel,
        patch_size: int = 20,
        whitener: Whitener | None = None,
        contrast: bool | str = "auto",
        log: bool = False,
        color: bool = False,
        n_frames: int = 1,
        frame_views: int = 1,
    ) -> None:
        self.estimator = estimator
        self.patch_size = patch_size
        self.whitener = whitener
        self.contrast = contrast
        self.log = log
        self.color = color
        self.n_frames = n_frames
        self.frame_views = frame_views

    @property
    def patch_format(self) -> PatchFormat:
        """The side, the frames and the channels of a patch."""
        return PatchFormat(self.patch_size, self.color, self.n_frames)

    @property
    def patch_shape(self) -> tuple[int, ...]:
        """The shape of a patch, `([n_frames,] patch_size, patch_size[, 3])`."""
        return self.patch_format.shape

    def __sklearn_clone__(self) -> Self:
        return clone_keeping_fitted(self, "whitener")

    @classmethod
    def preset(
        cls, model_name: str = "outer-product", preset: str = "default", color: bool = False, n_frames: int = 1
    ) -> Self:
        """Build the model that `striate fit --model NAME --preset PRESET` trains.

        Parameters
        ----------
        model_name : str
            The command-line name of the estimator.
        preset : {"default", "quick", "paper"}
            The best known settings, settings that train in seconds, or the published settings.
        color : bool
            Whether patches are RGB.
        n_frames : int
            The number of frames in a patch. Colour and space-time patches get a smaller side than grey ones, so that
            the whitened dimension stays near the one that the other settings were chosen for.

        Returns
        -------
        ImageModel
            An unfitted model with seed 0.

        Examples
        --------
        >>> import striate
        >>> striate.ImageModel.preset("ica", "quick")
        ImageModel(estimator=ICA(n_steps=300, random_state=0), patch_size=10)
        """
        estimator_class = get_model_class(model_name)
        check_choice("preset", preset, PRESETS)
        config = estimator_class.presets[preset]
        whitener = None if config.n_components is None else Whitener(n_components=config.n_components)
        # Whitening keeps about half as many components for colour as for luminance, and most of those for motion.
        growth = (1.5 if color else 1) * (3 * check_count("n_frames", n_frames) + 1) / 4
        patch_size = max(_MIN_PRESET_PATCH_SIZE, int(config.patch_size / growth**0.5))
        estimator = estimator_class(**config.settings, random_state=0)
        return cls(estimator, patch_size, whitener, config.contrast, color=color, n_frames=n_frames)

    def fit(
        self,
        images: Any,
        y: Any = None,
        *,
        callback: Callback | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = True,
        client: Any = None,
    ) -> Self:
        """Fit the whitener and train the estimator. A failure leaves the model unchanged.

        Parameters
        ----------
        images : path, sequence of paths, sequence of arrays, or array
            The training images. A directory is read recursively. With `n_frames` or `frame_views` > 1, the files
            are videos, stacks or numbered frames, and each array is a clip of shape (n_clip_frames, H, W[, 3]).
        y : None
            Ignored.
        callback : callable, optional
            Called after each step with a record that has `step`, `n_steps`, `stage`, `fraction` and `objective`.
            Without one, a terminal or a notebook shows a progress bar.
        checkpoint : path, optional
            A file that is written periodically and on interruption.
        resume : bool
            Whether to continue from `checkpoint` if it exists. One with other settings or images is refused.
        client : dask.distributed.Client, optional
            A cluster whose workers share each batch. Each worker reads the images itself.

        Returns
        -------
        self

        Examples
        --------
        >>> import striate
        >>> model = striate.ImageModel(striate.SparseCoding(n_bases=20, n_steps=5), patch_size=4)
        >>> model.fit(striate.sample_images()[:2]).n_images_
        2
        """
        self._check_parameters()
        estimator = self.estimator
        with show_training_progress(type(estimator).__name__, callback) as report_step:
            trainer = estimator._create_trainer(
                callback=report_step, checkpoint=checkpoint, resume=resume, client=client
            )
            result = trainer.run(
                settings=get_settings(clone(self)),
                build_source=lambda seed: self._build_source(images, seed, checkpoint if resume else None),
                build_stages=lambda source: estimator.build_stages(source.n_features),
                initialize_state=estimator._create_initial_state,
                build_snapshot=lambda partial_result: copy.copy(self)._store_result(partial_result),
            )
        with limit_threads(estimator.n_jobs):
            result.source.sampler.complete_checksums(len(result.history["stage"]))
        return self._store_result(result)

    def _check_parameters(self) -> None:
        check_count("patch_size", self.patch_size, minimum=_MIN_PATCH_SIZE)
        check_choice("contrast", self.contrast, ("auto", True, False))
        if not isinstance(self.estimator, BaseModel):
            raise InvalidInputError(
                f"estimator must be a striate model such as OuterProduct(), got {self.estimator!r}."
            )
        check_count("n_frames", self.n_frames)
        check_choice("color", self.color, (False, True))
        if check_count("frame_views", self.frame_views) > 1 and not self.estimator.accepts_views:
            raise InvalidInputError(
                f"{format_parameter('frame_views', self.frame_views)} requires the outer-product model, "
                f"got {type(self.estimator).__name__}."
            )
        if not isinstance(self.whitener, Whitener | None):
            raise InvalidInputError(f"whitener must be a striate.Whitener or None, got {self.whitener!r}.")
        if self.whitener is not None and hasattr(self.whitener, "components_"):
            self._check_whitener_width(self.whitener)

    def _check_whitener_width(self, whitener: Whitener) -> None:
        if whitener.components_.shape[1] != self.patch_format.n_values:
            raise InvalidInputError(
                f"The whitener is for patches of {whitener.components_.shape[1]} pixels, but "
                f"{format_parameter('patch_size', self.patch_size)} gives {self.patch_format.n_values} "
                f"({self.patch_format}). Use the patch shape that the whitener was fitted with."
            )

    def _build_source(self, images: Any, seed: int, checkpoint: PathLike | None = None) -> ImageSource:
        sampler = PatchSampler(
            images, self.patch_format, self.log, parallel_map, self.frame_views - 1, allow_deferral=True
        )
        sampler.advance_window(0)
        sampler.images.check_contrast()
        sampler.images.check_color_and_motion()
        contrast = not self.estimator.is_contrast_sensitive if self.contrast == "auto" else bool(self.contrast)
        if sampler.images.is_deferred and checkpoint is not None and expand_path(checkpoint).exists():
            # The whitener depends on which images are read first, and replacing an invalid file can change that.
            header, arrays = read_archive(checkpoint)
            whitener = deserialize(header["model"]["fitted"]["whitener_"], arrays, lambda _: Whitener)
        else:
            whitener = self._fit_whitener(sampler, seed)
        return ImageSource(sampler, whitener, contrast, self.estimator.device)

    def _fit_whitener(self, sampler: PatchSampler, seed: int) -> Whitener:
        if self.whitener is not None and hasattr(self.whitener, "components_"):
            return copy.deepcopy(self.whitener)
        n_values = self.patch_format.n_values
        if sampler.n_positions <= n_values:
            raise InvalidInputError(
                f"The images contain {sampler.n_positions} distinct {self.patch_format} patches, too "
                f"few for {n_values} dimensions. Add images or reduce {format_parameter('patch_size')}."
            )
        n_patches = max(_MIN_WHITENING_PATCHES, _WHITENING_PATCHES_PER_PIXEL * n_values)
        patches = sampler.sample_uniformly(n_patches, np.random.default_rng([seed, 0, 1]), textured=True)
        return fit_patch_whitener(self.whitener or Whitener(), patches, self.patch_format)

    def _store_result(self, result: TrainingResult) -> Self:
        source = result.source
        self.estimator_ = clone(self.estimator)._store_result(result)
        self.whitener_ = source.whitener
        self.contrast_ = source.preprocessing.contrast
        self.n_images_ = source.sampler.images.count_images()
        self.image_checksums_ = source.sampler.images.checksums.copy()
        return self

    def _check_fitted_state(self) -> None:
        """Raise InvalidInputError unless the whitener and the estimator match. `load` has checked each by itself."""
        self._check_parameters()
        for name, expected_type in (("estimator_", BaseModel), ("whitener_", Whitener), ("contrast_", bool)):
            if not isinstance(getattr(self, name, None), expected_type):
                raise InvalidInputError(f"ImageModel.{name} must be a {expected_type.__name__}.")
        self._check_whitener_width(self.whitener_)
        n_features = self.estimator_.bases_.shape[1]
        if n_features != len(self.whitener_.components_):
            raise InvalidInputError(
                f"The estimator has {n_features} features, but the whitener has {len(self.whitener_.components_)}."
            )

    def _list_frames(self, images: Any) -> Sequence[Any]:
        return find_runs(images, self.color, self.n_frames > 1 or self.frame_views > 1)[0]

    def find_training_images(self, images: Any) -> np.ndarray | None:
        """Determine which images the model was trained on, by their pixel values.

        Parameters
        ----------
        images : path, sequence of paths, sequence of arrays, or array
            The images to test. A cropped, resized or lossily compressed copy is not recognised.

        Returns
        -------
        ndarray of bool, or None
            One entry per image or video frame. None if the model comes from a file without `image_checksums_`.

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:3]
        >>> model = striate.ImageModel(striate.SparseCoding(n_bases=20, n_steps=5), patch_size=4).fit(images[:2])
        >>> model.find_training_images(images)
        array([ True,  True, False])
        """
        check_is_fitted(self, "estimator_")
        if not hasattr(self, "image_checksums_"):
            return None
        known = set(self.image_checksums_.tolist())
        with limit_threads(self.estimator.n_jobs):
            return match_checksums(self._list_frames(images), self.color, lambda _, checksum: checksum in known)

    def is_same_run(self, fitted_model: Any, images: Any) -> bool:
        """Determine whether a fitted model has the settings of this model and was trained on `images`.

        Parameters
        ----------
        fitted_model : object
            Typically the result of `load`.
        images : path, sequence of paths, sequence of arrays, or array
            The images, in training order.

        Returns
        -------
        bool
            Array parameters and a fitted `whitener` are compared by value. `n_jobs` and `device` are ignored.

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:2]
        >>> model = striate.ImageModel(striate.SparseCoding(n_bases=20, n_steps=5), patch_size=4).fit(images)
        >>> model.is_same_run(model, images), model.is_same_run(model, images[:1])
        (True, False)
        """
        if not hasattr(fitted_model, "whitener_") or not have_same_settings(clone(fitted_model), clone(self)):
            return False
        if hasattr(fitted_model, "image_checksums_"):
            frames = self._list_frames(images)
            checksums = fitted_model.image_checksums_
            with limit_threads(self.estimator.n_jobs):
                return len(frames) == len(checksums) and bool(
                    match_checksums(frames, self.color, lambda index, checksum: checksum == checksums[index]).all()
                )
        # Files of version 0.1.0 have no checksums, but a whitener that `fit` computed identifies the images.
        if hasattr(self.whitener, "components_"):
            return False
        with limit_threads(self.estimator.n_jobs):
            actual = self._build_source(images, fitted_model.estimator_.seed_).whitener.explained_variance_
        expected = fitted_model.whitener_.explained_variance_
        return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-5, atol=0)

    def build_preprocessing(self) -> Preprocessing:
        """Build the map that `preprocess` applies, for use without validation or on a device.

        Returns
        -------
        Preprocessing
            A callable from shape (..., *patch_shape) to (..., n_features). Its `matrix` removes the means and whitens.

        Examples
        --------
        >>> import striate
        >>> estimator = striate.SparseCoding(n_bases=12, n_steps=5)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(striate.sample_images()[:1])
        >>> model.build_preprocessing().matrix.shape
        (16, 8)
        """
        return Preprocessing.from_whitener(self.whitener_, self.contrast_, self.patch_format)

    def _build_patch_function(self, layer: str | None) -> RowFunction:
        """Return the function from a block of patches to the responses of `layer`, or to their rows for None."""
        device = self.estimator_.device
        preprocess = self.build_preprocessing().to_device(device)
        first_pixel = (slice(None), *(slice(1) for _ in self.patch_format.pixel_axes))
        respond = None if layer is None else build_layer_function(self.estimator_, layer, device)

        def apply_to_patches(patches: np.ndarray) -> np.ndarray:
            # Subtracting one pixel first makes a flat patch exactly zero, whatever its value.
            differences = np.subtract(patches, patches[first_pixel], dtype=np.float64).astype(np.float32)
            # A trial step of inference may overflow. The solver then rejects that step.
            with np.errstate(over="ignore", invalid="ignore"):
                rows = preprocess(to_device(differences, device))
                return to_host(respond(rows) if respond else rows)

        return apply_to_patches

    def _map_patches(self, patches: Any, layer: str | None) -> np.ndarray:
        check_is_fitted(self, "estimator_")
        patches = self.patch_format.check_patches("patches", patches)
        if not len(patches):
            raise InvalidInputError(f"patches must contain at least one patch, got shape {patches.shape}.")
        with use_device(self.estimator_.device, self.estimator_.n_jobs):
            return map_rows(self._build_patch_function(layer), patches, get_block_size(self.estimator_.device))

    def sample_patches(self, images: Any, n: int, random_state: Any = None) -> np.ndarray:
        """Draw random patches with this model's `patch_shape` and `log`. The model need not be fitted.

        Parameters
        ----------
        images : path, sequence of paths, sequence of arrays, or array
            As for `fit`, except that they may all be grey for a colour model.
        n : int
            The number of patches.
        random_state : int or numpy.random.Generator, optional
            The seed. By default the patches differ between calls.

        Returns
        -------
        float32 ndarray of shape (n, *patch_shape)

        Examples
        --------
        >>> import striate
        >>> striate.ImageModel(striate.ICA(), 6, color=True).sample_patches(striate.sample_images()[:1], 10).shape
        (10, 6, 6, 3)
        """
        rng = np.random.default_rng(resolve_seed(random_state))
        return PatchSampler(images, self.patch_format, self.log).sample_uniformly(check_count("n", n), rng)

    def preprocess(self, patches: Any) -> np.ndarray:
        """Convert patches to the rows that the estimator sees.

        Parameters
        ----------
        patches : array-like of shape (n_patches, *patch_shape)
            In the units of `sample_patches`.

        Returns
        -------
        float32 ndarray of shape (n_patches, n_features)

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> estimator = striate.OuterProduct(n_bases=12, n_units=3, n_steps=5, random_state=0)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(images)
        >>> model.preprocess(striate.sample_patches(images, 4, 10, random_state=0)).shape
        (10, 8)
        """
        return self._map_patches(patches, None)

    def transform(self, patches: Any, layer: str = "code") -> np.ndarray:
        """Compute the responses of one layer to patches.

        Parameters
        ----------
        patches : array-like of shape (n_patches, *patch_shape)
            In the units of `sample_patches`.
        layer : {"code", "linear", "energy"}
            "code" is the inferred response, as defined by the estimator's `transform`. "linear" is the signed
            response of each first-layer filter. "energy" is the square root of each unit's pooled squared linear
            responses, and requires non-negative pooling weights. All three follow the model's preprocessing,
            including contrast normalisation.

        Returns
        -------
        float32 ndarray of shape (n_patches, n_responses)

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> estimator = striate.OuterProduct(n_bases=12, n_units=3, n_steps=5, random_state=0)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(images)
        >>> patches = striate.sample_patches(images, 4, 10, random_state=0)
        >>> [model.transform(patches, layer).shape for layer in ("code", "linear", "energy")]
        [(10, 3), (10, 12), (10, 3)]
        """
        check_is_fitted(self, "estimator_")
        count_responses(self.estimator_, layer)
        return self._map_patches(patches, layer)

    def score(self, patches: Any, y: Any = None) -> float:
        """Compute the estimator's mean score on patches, or on random patches of images.

        Parameters
        ----------
        patches : array-like of shape (n_patches, *patch_shape), or images
            Patches in the units of `sample_patches`. Anything else is taken to be images, as in `fit`, and 5,000
            patches are drawn from them with a fixed seed. Cross-validation over images relies on this.
        y : None
            Ignored.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> estimator = striate.OuterProduct(n_bases=12, n_units=3, n_steps=5, random_state=0)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(images)
        >>> model.score(striate.sample_patches(images, 4, 10, random_state=0)) < 0
        True
        """
        check_is_fitted(self, "estimator_")
        return self.estimator_.score(self.preprocess(self._convert_to_patches(patches)))

    def _convert_to_patches(self, values: Any) -> Any:
        """Return `values` if they are patches, and otherwise a fixed sample of the patches of those images."""
        if isinstance(values, list | tuple):
            is_stack = all(not isinstance(item, ImageSet) and np.shape(item) == self.patch_shape for item in values)
        else:
            is_stack = tuple(getattr(values, "shape", ())[1:]) == self.patch_shape
        return values if is_stack else self.sample_patches(values, _SCORE_PATCHES, random_state=0)

    def score_samples(self, patches: Any) -> np.ndarray:
        """Compute the log-likelihood of each patch in pixel space, in nats, or a lower bound on it.

        It includes the whitener's Jacobian, and covers the `whitener_.n_components_` directions that the whitener
        keeps. The estimator must have a density, and contrast must not be normalised.

        Parameters
        ----------
        patches : array-like of shape (n_patches, *patch_shape)
            In the units of `sample_patches`.

        Returns
        -------
        ndarray of shape (n_patches,)

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> model = striate.ImageModel(striate.ScaleMixture(n_steps=3, random_state=0), 4).fit(images)
        >>> model.score_samples(model.sample_patches(images, 10, random_state=0)).shape
        (10,)
        """
        return compute_pixel_log_likelihood(self, patches)

    def _reshape_to_patches(self, pixel_rows: np.ndarray) -> np.ndarray:
        return pixel_rows.reshape(-1, *self.patch_shape).astype(np.float32)

    def draw_rows(self, rows: np.ndarray) -> np.ndarray:
        """Convert vectors in the whitened space to patches.

        Parameters
        ----------
        rows : ndarray of shape (n_rows, n_features)
            The whitened vectors.

        Returns
        -------
        float32 ndarray of shape (n_rows, *patch_shape)

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> estimator = striate.OuterProduct(n_bases=12, n_units=3, n_steps=5, random_state=0)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(images)
        >>> model.draw_rows(model.estimator_.bases_[:2]).shape
        (2, 4, 4)
        """
        return self._reshape_to_patches(rows @ self.whitener_.dewhitening_)

    @property
    def basis_images_(self) -> np.ndarray:
        """Basis vectors in pixel space, shape (n_bases, *patch_shape)."""
        return self.draw_rows(self.estimator_.bases_)

    @property
    def filter_images_(self) -> np.ndarray:
        """Linear receptive fields of the first layer in pixel space, shape (n_bases, *patch_shape)."""
        return self._reshape_to_patches(self.estimator_.filters_ @ self.build_preprocessing().matrix.T)


def check_image_model(model: Any, name: str = "model") -> ImageModel:
    """Return `model`. Raise InvalidInputError unless it is a fitted `ImageModel`."""
    if not isinstance(model, ImageModel) or not hasattr(model, "estimator_"):
        actual = "an unfitted one" if isinstance(model, ImageModel) else type(model).__name__
        raise InvalidInputError(
            f"{name} is not a fitted image model, got {actual}. Create one with `striate fit` or ImageModel.fit."
        )
    return model


def check_grey_model(model: ImageModel, purpose: str) -> ImageModel:
    """Return `model`. Raise InvalidInputError unless its patches are grey stills, which `purpose` requires."""
    if len(model.patch_shape) > 2:
        raise InvalidInputError(
            f"{purpose} requires a model of grey still images, got one with patches of shape {model.patch_shape}. "
            "Fit one without colour and with a single frame."
        )
    return model
