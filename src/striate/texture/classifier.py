"""A linear classifier on texture features."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from striate._validation import check_count, check_finite, check_positive, resolve_seed
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.datasets import as_images
from striate.io.fitted_state import ArraySpec, check_fitted_arrays
from striate.models.cloning import clone_keeping_fitted
from striate.models.image_model import ImageModel
from striate.runtime.threads import limit_threads
from striate.texture.augmentation import draw_views
from striate.texture.cross_validation import NEVER_HELD_OUT, assign_folds, compute_confusion, fit_validation_banks
from striate.texture.features import TextureFeatures, compute_features, count_features, describe_images
from striate.texture.filter_bank import FilterBank
from striate.texture.novelty import NoveltyDetector
from striate.texture.planes import read_planes
from striate.texture.training_set import build_training_sets

_MIN_UNKNOWN_SQUARE_SCORE = 1.5  # Above the usual 1, because one image holds many squares that could be flagged.


def _check_per_image(name: str, values: Any, image_count: int) -> np.ndarray:
    """Return `values` as an array. Raise InvalidInputError unless it has one string or number for each image."""
    array = np.array(list(values))
    if array.shape != (image_count,) or array.dtype == object:
        raise InvalidInputError(
            f"{name} must hold one string or number for each of the {image_count} images, "
            f"got shape {array.shape} and dtype {array.dtype}."
        )
    return array


class TextureClassifier(ClassifierMixin, BaseEstimator):
    """Classify and segment textures by logistic regression on `TextureFeatures`.

    Every class has equal weight, whatever its number of images.

    Parameters
    ----------
    model : ImageModel, optional
        The source of the filters, with at most 128 bases. A fitted model is used unchanged, also after
        `sklearn.base.clone`. An unfitted one is fitted to the images. The default is sparse coding of 5×5 patches
        with 32 bases.
    n_scales : int
        The number of scales, one octave apart.
    C : float
        The inverse of the L2 penalty on the weights.
    n_folds : int
        The number of folds of the cross-validation within `fit`, or 0 for none. It does not change the classifier.
    random_state : int, numpy.random.Generator or None
        The seed of the default model, the zoomed copies and the folds.
    n_jobs : int, optional
        The number of threads. The default is every available core. The result does not depend on it.
    rotation_invariant : bool
        Recognise a texture at any angle. Classes that differ only in orientation then cannot be distinguished.
    color : bool
        Use colour as well as luminance.
    max_zoom : float
        Also train on copies of the images enlarged and reduced by up to about this factor. With 1, the copies are
        only cropped.

    Attributes
    ----------
    classes_ : (n_classes,) array
        The sorted labels.
    features_ : TextureFeatures
        The fitted transformer.
    coef_ : (n_classes, n_features) array
        The weights of the logistic regression.
    intercept_ : (n_classes,) array
        Its intercepts.
    groups_ : (n_images,) array
        The group of each training image. The images of a group are always held out together.
    confusion_ : (n_classes, n_classes) array
        Cross-validated counts, with true classes as rows. A class with a single group has a row of zeros.
    cv_accuracy_ : float or None
        The cross-validated accuracy, or None if no image was held out.
    novelty_ : dict
        The arrays that `predict_novelty` uses.

    Examples
    --------
    >>> import striate
    >>> from skimage import data
    >>> photographs = {"brick": data.brick(), "grass": data.grass()}
    >>> images = [image[:128, left : left + 128] for image in photographs.values() for left in (0, 128, 256)]
    >>> classifier = striate.TextureClassifier(n_folds=0).fit(images, ["brick"] * 3 + ["grass"] * 3)
    >>> classifier.predict([data.grass()[300:, 300:]]).tolist()
    ['grass']
    >>> classifier.predict_novelty([data.grass()[300:, 300:], data.checkerboard()]).tolist()
    [False, True]
    >>> classifier.segment(data.grass()[300:428, :160]).shape
    (128, 160)
    """

    def __init__(
        self,
        model: ImageModel | None = None,
        n_scales: int = 4,
        C: float = 1e4,
        n_folds: int = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
        rotation_invariant: bool = False,
        color: bool = False,
        max_zoom: float = 2.0,
    ) -> None:
        self.model = model
        self.n_scales = n_scales
        self.C = C
        self.n_folds = n_folds
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.rotation_invariant = rotation_invariant
        self.color = color
        self.max_zoom = max_zoom

    def __sklearn_clone__(self) -> Self:
        return clone_keeping_fitted(self, "model")

    def _check_fitted_state(self) -> None:
        """Raise InvalidInputError unless the fitted arrays, as read from a file, are finite and fit together."""
        extractor = self.features_
        bank = FilterBank.from_model(extractor.model_, extractor.rotation_invariant)
        lengths = {"n_classes": len(self.classes_), "n_features": count_features(extractor, bank)}
        specs = {"coef": ArraySpec(("n_classes", "n_features")), "intercept": ArraySpec(("n_classes",))}
        check_fitted_arrays(self, specs, **lengths)
        if hasattr(self, "novelty_"):
            for name, value in vars(get_novelty_detector(self)).items():
                if value is not None:
                    check_finite(f"TextureClassifier.novelty_[{name!r}]", value)

    def fit(self, images: Any, labels: Any, groups: Any = None) -> Self:
        """Learn the classes, calibrate novelty detection and cross-validate.

        Parameters
        ----------
        images : sequence of arrays, array or path
            Grey or RGB images of any sizes, a stack of them, or files and directories.
        labels : sequence of str or numbers
            The class of each image. There must be at least two classes.
        groups : sequence of str or numbers, optional
            Images with equal values, such as photographs of one specimen, are held out together. Near-duplicates and
            the frames of one file always are.

        Returns
        -------
        TextureClassifier
            This classifier.
        """
        from striate.texture.duplicates import find_groups  # Prediction does not need its imports.

        C = check_positive("C", self.C)
        n_folds = self.n_folds and check_count("n_folds", self.n_folds, minimum=2)
        if check_positive("max_zoom", self.max_zoom) < 1:
            raise InvalidInputError(f"{format_parameter('max_zoom')} must be >= 1, got {self.max_zoom!r}.")
        images = as_images(images, self.color)
        classes, targets = np.unique(_check_per_image("labels", labels, len(images)), return_inverse=True)
        if len(classes) < 2:
            raise InvalidInputError(f"labels must hold at least two classes, got one class, {classes[0].item()!r}.")
        groups = None if groups is None else _check_per_image("groups", groups, len(images))
        view_rng, fold_rng = np.random.default_rng(resolve_seed(self.random_state)).spawn(2)
        extractor = TextureFeatures(
            self.model, self.n_scales, self.random_state, self.n_jobs, self.rotation_invariant, self.color
        )

        with limit_threads(self.n_jobs):
            banks = [FilterBank.from_model(extractor.fit(images).model_, self.rotation_invariant)]
            groups = find_groups(images, targets, groups)
            folds = assign_folds(targets, groups, n_folds, fold_rng) if n_folds else None
            if folds is not None and (folds == NEVER_HELD_OUT).all():
                folds = None
            if folds is not None and extractor.model_ is not self.model:
                banks += fit_validation_banks(extractor, images, folds, fold_rng)
            views = draw_views(targets, self.max_zoom, self.rotation_invariant, view_rng)
            training_sets = build_training_sets(extractor, banks, images, targets, views)
            weights, intercepts = training_sets[0].fit_classifier(C)
            detector = NoveltyDetector.from_training_set(training_sets[0], groups, banks[0], self.color)
            confusion = np.zeros((len(classes), len(classes)), int)
            if folds is not None:
                confusion = compute_confusion(training_sets[1:] or training_sets, folds, C)

        self.classes_ = classes
        self.features_ = extractor
        self.coef_ = weights
        self.intercept_ = intercepts
        self.novelty_ = dict(vars(detector))
        self.groups_ = groups
        self.confusion_ = confusion
        self.cv_accuracy_ = float(confusion.trace() / confusion.sum()) if confusion.any() else None
        return self

    def predict_proba(self, images: Any) -> np.ndarray:
        """Estimate the probability of each class, on the assumption that each image belongs to one of them.

        Parameters
        ----------
        images : sequence of arrays, array or path
            Grey or RGB images.

        Returns
        -------
        (n_images, n_classes) array
            Rows that sum to 1, in the order of `classes_`.
        """
        check_is_fitted(self)
        return compute_probabilities(self, describe_images(self.features_, images)[0])

    def predict(self, images: Any) -> np.ndarray:
        """Return the most probable trained class of each image, even of one that `predict_novelty` flags.

        Parameters
        ----------
        images : sequence of arrays, array or path
            Grey or RGB images.

        Returns
        -------
        (n_images,) array
            Elements of `classes_`.
        """
        indices = self.predict_proba(images).argmax(axis=1)
        return self.classes_[indices]

    def score_novelty(self, images: Any) -> np.ndarray:
        """Measure how unlike every trained class each image is, for ranking or for a threshold of your own.

        Parameters
        ----------
        images : sequence of arrays, array or path
            Grey or RGB images.

        Returns
        -------
        (n_images,) array
            Non-negative scores. `predict_novelty` flags those above 1.
        """
        detector = get_novelty_detector(self)
        return detector.compute_scores(*describe_images(self.features_, images))

    def predict_novelty(self, images: Any) -> np.ndarray:
        """Flag the images that belong to no trained class, such as blank images and unseen materials.

        About 4% of the images of trained classes are flagged too, if they are taken as the training images were.

        Parameters
        ----------
        images : sequence of arrays, array or path
            Grey or RGB images.

        Returns
        -------
        (n_images,) bool array
            True where an image belongs to no trained class.
        """
        return self.score_novelty(images) > 1

    def segment(self, image: Any, window_size: int = 64, unknown_label: Any = None) -> np.ndarray:
        """Label each pixel of one image with the texture of its region.

        Parameters
        ----------
        image : array or path
            One grey or RGB image.
        window_size : int
            The side, in pixels, of the windows that are classified first; at least 16. A window should cover several
            elements of each texture. Regions narrower than about 0.6 windows join their neighbours.
        unknown_label : str or number, optional
            The label for regions that belong to no trained class. By default they get the most probable class.

        Returns
        -------
        (H, W) array
            Elements of `classes_`, or `unknown_label`.
        """
        indices = segment_to_indices(self, image, window_size, unknown_label is not None)
        if unknown_label is None:
            return self.classes_[indices]
        is_same_kind = isinstance(unknown_label, str) == (self.classes_.dtype.kind == "U")
        return np.array([*self.classes_.tolist(), unknown_label], None if is_same_kind else object)[indices]


def compute_probabilities(classifier: TextureClassifier, features: np.ndarray) -> np.ndarray:
    """Return the class probabilities of rows of `classifier.features_`."""
    return softmax(features @ classifier.coef_.T + classifier.intercept_, axis=1)


def get_novelty_detector(classifier: TextureClassifier) -> NoveltyDetector:
    """Return the detector of a fitted classifier. Raise InvalidInputError if it was saved without one."""
    check_is_fitted(classifier)
    if not hasattr(classifier, "novelty_"):
        raise InvalidInputError(
            "This classifier was saved by striate 0.1.0 and cannot detect unknown textures; "
            "fit it again on its training images to add novelty detection."
        )
    return NoveltyDetector(**classifier.novelty_)


def segment_to_indices(classifier: TextureClassifier, image: Any, window_size: int, mark_unknown: bool) -> np.ndarray:
    """Return each pixel's index into `classes_`. With `mark_unknown`, novel regions get `len(classes_)`."""
    from striate.texture.segmentation import MIN_WINDOW_SIZE, segment_planes  # Prediction does not need its imports.

    check_is_fitted(classifier)
    window_size = check_count("window_size", window_size, minimum=MIN_WINDOW_SIZE)
    detector = get_novelty_detector(classifier) if mark_unknown else None
    extractor = classifier.features_
    images = as_images(image, extractor.color)
    if len(images) != 1:
        raise InvalidInputError(f"image must be a single image, got {len(images)}; segment them one at a time.")
    planes = read_planes(images, 0, extractor.model_, extractor.color)
    bank = FilterBank.from_model(extractor.model_, extractor.rotation_invariant)

    def classify_square(square: np.ndarray) -> np.ndarray:
        features = np.array(compute_features(square, [bank], extractor.n_scales))
        is_novel = (
            detector is not None and detector.compute_scores(features, square[0].size)[0] >= _MIN_UNKNOWN_SQUARE_SCORE
        )
        return np.append(compute_probabilities(classifier, features)[0] * (not is_novel), is_novel)

    with limit_threads(extractor.n_jobs):
        return segment_planes(planes, bank, classify_square, window_size)
