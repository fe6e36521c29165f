"""Cross-validation in which neither the filters nor the weights are learned from a held-out image or its group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from striate.images.datasets import ImageSet
from striate.runtime.threads import parallel_map
from striate.texture.features import TextureFeatures
from striate.texture.filter_bank import FilterBank
from striate.texture.training_set import TrainingSet, fit_logistic_regression

NEVER_HELD_OUT = -1
_MAX_FILTER_IMAGES = 100  # The default model draws 75,000 patches; reading more images would only add time.


def find_testable_images(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return true for the images whose group can be held out while every class keeps a training image."""
    memberships = np.unique(np.column_stack([targets, groups]), axis=0)
    group_counts = np.bincount(memberships[:, 0])
    return ~np.isin(groups, groups[group_counts[targets] == 1])


def assign_folds(targets: np.ndarray, groups: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Return the fold of each image, or NEVER_HELD_OUT. The groups of each class go to the folds in rotation."""
    first_images = np.unique(groups, return_index=True)[1]
    group_folds = np.empty(len(first_images), int)
    order = np.lexsort((rng.random(len(first_images)), targets[first_images]))
    group_folds[order] = np.arange(len(first_images)) % n_folds
    return np.where(find_testable_images(targets, groups), group_folds[groups], NEVER_HELD_OUT)


def fit_validation_banks(
    extractor: TextureFeatures, images: Sequence[Any], folds: np.ndarray, rng: np.random.Generator
) -> list[FilterBank]:
    """Learn a filter bank without the even folds and another without the odd folds.

    Two banks serve any number of folds, and each bank costs one more pass over all the images.
    """
    order = rng.permutation(len(images))

    def fit_bank(parity: int) -> FilterBank:
        allowed = (folds % 2 != parity) | (folds == NEVER_HELD_OUT)
        indices = np.sort(order[allowed[order]][:_MAX_FILTER_IMAGES])
        subset: Sequence[Any]
        if isinstance(images, ImageSet):
            subset = ImageSet([images.frames[index] for index in indices])
        else:
            subset = [images[index] for index in indices]
        return FilterBank.from_model(clone(extractor).fit(subset).model_, extractor.rotation_invariant, subsample=True)

    return parallel_map(fit_bank, range(2))


def compute_confusion(training_sets: Sequence[TrainingSet], folds: np.ndarray, C: float) -> np.ndarray:
    """Count held-out predictions, with true classes as rows. Fold k uses `training_sets[k % len(training_sets)]`.

    The folds train on the images alone: views serve other scales than those of the held-out images.
    """
    targets = training_sets[0].targets[: len(folds)]

    def validate_fold(fold: int) -> np.ndarray:
        coordinates = training_sets[fold % len(training_sets)].get_image_coordinates()
        is_held_out = folds == fold
        confusion = np.zeros((targets.max() + 1,) * 2, int)
        # Groups that span classes can take all of a class's images into one fold.
        classes = np.unique(targets[~is_held_out])
        if len(classes) > 1:
            weights, intercepts = fit_logistic_regression(coordinates[~is_held_out], targets[~is_held_out], C)
            predictions = classes[(coordinates[is_held_out] @ weights.T + intercepts).argmax(axis=1)]
            np.add.at(confusion, (targets[is_held_out], predictions), 1)
        return confusion

    return np.sum(parallel_map(validate_fold, np.unique(folds[folds != NEVER_HELD_OUT])), axis=0)
