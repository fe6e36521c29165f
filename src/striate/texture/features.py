"""Texture features: the second moments of a learned model's responses, at several scales."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from striate._validation import check_choice, check_count
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.datasets import as_images
from striate.images.whitening import Whitener
from striate.models.cloning import clone_keeping_fitted
from striate.models.image_model import ImageModel, check_grey_model
from striate.models.sparse_coding import SparseCoding
from striate.runtime.threads import limit_threads, parallel_map
from striate.texture.filter_bank import FilterBank
from striate.texture.planes import read_planes, zoom_plane

_MAX_BASES = 128
_COLOR_FEATURE_NAMES = (
    *(f"color_mean_{channel}" for channel in "rgb"),
    *(f"color_covariance_{first}{second}" for first, second in combinations_with_replacement("rgb", 2)),
)
COLOR_FEATURE_COUNT = len(_COLOR_FEATURE_NAMES)
# With these weights a tint of 5% moves the features about as far as two samples of one texture are apart.
_MEAN_COLOR_WEIGHT = 150
_COLOR_COVARIANCE_WEIGHT = 10
_MAX_COLOR_PIXELS = 262_144


def build_default_model(random_state: Any = 0, n_jobs: int | None = None) -> ImageModel:
    """Return unfitted sparse coding of 5×5 patches with 32 bases."""
    estimator = SparseCoding(32, 1.0, batch_size=500, n_steps=150, random_state=random_state, n_jobs=n_jobs)
    return ImageModel(estimator, 5, Whitener(n_components=24))


def compute_color_features(rgb: np.ndarray) -> np.ndarray:
    """Describe `(3, H, W)` planes by the direction of their mean and the shape of their covariance.

    Neither changes when the exposure does.
    """
    stride = math.ceil(math.sqrt(rgb[0].size / _MAX_COLOR_PIXELS))
    pixels = rgb[:, ::stride, ::stride].reshape(3, -1).astype(np.float64)
    mean = pixels.mean(axis=1)
    direction = mean / (np.linalg.norm(mean) or 1)
    variances, axes = np.linalg.eigh(np.cov(pixels))
    variances = np.maximum(variances, 0)
    root = (axes * np.sqrt(variances / (variances.sum() or 1))) @ axes.T
    return np.concatenate([_MEAN_COLOR_WEIGHT * direction, _COLOR_COVARIANCE_WEIGHT * root[np.triu_indices(3)]])


def compute_features(planes: np.ndarray, banks: Sequence[FilterBank], n_scales: int) -> list[np.ndarray]:
    """Return one image's float32 features under each filter bank: finest scale first, and colour last."""
    # In a small image, the coarsest scale that holds a few patches replaces the scales beyond it.
    coarsest = max(0, int(math.log2(min(planes.shape[1:]) / (2 * banks[0].support))))
    octaves = [min(scale, coarsest) for scale in range(n_scales)]
    get_level = cache(partial(zoom_plane, planes[0]))
    color_features = [compute_color_features(planes[1:])] if len(planes) > 1 else []

    def apply_bank(bank: FilterBank) -> np.ndarray:
        blocks = {
            octave: bank.compute_features(get_level(0.5**octave), min_stride=1 if octave else 2)
            for octave in set(octaves)
        }
        return np.concatenate([blocks[octave] for octave in octaves] + color_features, dtype=np.float32)

    return [apply_bank(bank) for bank in banks]


class TextureFeatures(TransformerMixin, BaseEstimator):
    """Describe each image by one row of features, whatever its size, brightness or contrast.

    The image is halved repeatedly. At each scale, the first-layer filters of a model respond to its patches, and the
    features are the matrix logarithm of the second moments of the rectified responses.

    Parameters
    ----------
    model : ImageModel, optional
        The source of the filters, with at most 128 bases. A fitted model is used unchanged, also after
        `sklearn.base.clone`. An unfitted one is fitted to the images. The default is sparse coding of 5×5 patches
        with 32 bases.
    n_scales : int
        The number of scales, one octave apart.
    random_state : int, numpy.random.Generator or None
        The seed of the default model.
    n_jobs : int, optional
        The number of threads. The default is every available core. The result does not depend on it.
    rotation_invariant : bool
        Average the features over 24 rotations of the filters.
    color : bool
        Append 9 features that describe the mean and the covariance of the RGB values.

    Attributes
    ----------
    model_ : ImageModel
        The fitted model.

    References
    ----------
    Carreira, Caseiro, Batista and Sminchisescu (2012). Semantic segmentation with second-order pooling. ECCV.

    Examples
    --------
    >>> import striate
    >>> from skimage import data
    >>> images = [data.brick()[:96, :96], data.grass()[:64, :128]]
    >>> striate.TextureFeatures(n_scales=2).fit_transform(images).shape
    (2, 4160)
    """

    def __init__(
        self,
        model: ImageModel | None = None,
        n_scales: int = 4,
        random_state: Any = 0,
        n_jobs: int | None = None,
        rotation_invariant: bool = False,
        color: bool = False,
    ) -> None:
        self.model = model
        self.n_scales = n_scales
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.rotation_invariant = rotation_invariant
        self.color = color

    def __sklearn_clone__(self) -> Self:
        return clone_keeping_fitted(self, "model")

    def fit(self, images: Any, y: Any = None) -> Self:
        """Learn the filters, unless `model` is already fitted.

        Parameters
        ----------
        images : sequence of arrays, array or path
            Grey or RGB images of any sizes, a stack of them, or files and directories.
        y : None
            Ignored.

        Returns
        -------
        TextureFeatures
            This transformer.
        """
        check_count("n_scales", self.n_scales)
        check_choice("rotation_invariant", self.rotation_invariant, (False, True))
        check_choice("color", self.color, (False, True))
        model = build_default_model(self.random_state, self.n_jobs) if self.model is None else self.model
        if not isinstance(model, ImageModel):
            raise InvalidInputError(f"model must be an ImageModel or None, got {model!r}.")
        check_grey_model(model, "A texture filter bank")
        if not hasattr(model, "estimator_"):
            model = clone(model).fit(images)
        if (basis_count := len(model.estimator_.bases_)) > _MAX_BASES:
            raise InvalidInputError(
                f"{format_parameter('model')} must have at most {_MAX_BASES} bases, got {basis_count}; "
                "the number of features grows with the square of that number."
            )
        self.model_ = model
        return self

    def transform(self, images: Any) -> np.ndarray:
        """Compute the features of each image.

        Parameters
        ----------
        images : sequence of arrays, array or path
            Grey or RGB images, each at least as large as the model's patch.

        Returns
        -------
        (n_images, n_features) float32 array
            For K bases there are `n_scales · K(2K + 1)` features, and 9 more with `color=True`.
        """
        check_is_fitted(self)
        return describe_images(self, images)[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`, which lets `set_output` return a data frame.

        Parameters
        ----------
        input_features : None
            Ignored, because an image has no named features.

        Returns
        -------
        (n_features,) object array of str
            "scale0_pos3_neg7" pairs the positive responses of filter 3 with the negative responses of filter 7, at
            the finest scale. The names of the colour features start with "color_".
        """
        check_is_fitted(self)
        filter_count = len(self.model_.estimator_.bases_)
        responses = [f"{sign}{index}" for sign in ("pos", "neg") for index in range(filter_count)]
        pairs = [f"{first}_{second}" for first, second in combinations_with_replacement(responses, 2)]
        names = [f"scale{scale}_{pair}" for scale in range(self.n_scales) for pair in pairs]
        return np.array([*names, *(_COLOR_FEATURE_NAMES if self.color else ())], object)


def describe_images(extractor: TextureFeatures, images: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of each image under a fitted `extractor`, and its number of pixels."""
    images = as_images(images, extractor.color)
    bank = FilterBank.from_model(extractor.model_, extractor.rotation_invariant)
    features = np.empty((len(images), count_features(extractor, bank)), np.float32)

    def fill_row(index: int) -> int:
        planes = read_planes(images, index, extractor.model_, extractor.color)
        (features[index],) = compute_features(planes, [bank], extractor.n_scales)
        return planes[0].size

    with limit_threads(extractor.n_jobs):
        return features, np.array(parallel_map(fill_row, range(len(images))))


def count_features(extractor: TextureFeatures, bank: FilterBank) -> int:
    """Return the length of a row of features under the settings of `extractor` and the filters of `bank`."""
    return extractor.n_scales * bank.feature_count + (COLOR_FEATURE_COUNT if extractor.color else 0)
