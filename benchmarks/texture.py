"""Texture classification on grey KTH-TIPS: the protocol of every figure in docs/texture.md.

A split takes 40 random training images from each of the 10 classes, and tests on the other 41. Split 0 is the one
whose training images the settings were chosen on.
"""

import copy
import io
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.feature import local_binary_pattern
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import striate
from benchmarks.common import print_comparison
from striate.runtime.threads import parallel_map
from striate.texture.features import build_default_model
from striate.texture.planes import zoom_plane

SPLIT_COUNT = 10
TRAINING_IMAGES_PER_CLASS = 40
ZOOMS = (0.5, 0.71, 1.41, 2.0)
ANGLES = (0, 22.5, 45, 90, 160)  # 22.5 lies midway between two orientations of the rotated filters.
KNOWN_CLASS_COUNT = 7
MOSAIC_COUNT = 30
TINTS = ((1.05, 1, 1), (1, 1, 1), (1, 1, 1.05))


@dataclass(frozen=True)
class Subset:
    """Images with their class indices."""

    images: Sequence[np.ndarray]
    targets: np.ndarray

    def select(self, indices: np.ndarray) -> Subset:
        return Subset([self.images[index] for index in indices], self.targets[indices])

    def select_classes(self, classes: np.ndarray) -> Subset:
        return self.select(np.flatnonzero(np.isin(self.targets, classes)))

    def transform_images(self, function: Callable[..., np.ndarray], *arguments: float) -> Subset:
        return Subset([function(image, *arguments) for image in self.images], self.targets)


def read_dataset(data: Path) -> Subset:
    files = striate.read_images(data / "kth_tips_grey")
    return Subset(list(files), np.unique([frame.path.parent.name for frame in files.frames], return_inverse=True)[1])


def split_indices(targets: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero(targets == target) for target in np.unique(targets)]
    training = np.concatenate([rng.permutation(indices)[:TRAINING_IMAGES_PER_CLASS] for indices in members])
    return training, np.setdiff1d(np.arange(len(targets)), training)


def split_dataset(dataset: Subset, seed: int) -> tuple[Subset, Subset]:
    training, test = split_indices(dataset.targets, seed)
    return dataset.select(training), dataset.select(test)


def fit_classifier(training: Subset, **parameters: object) -> striate.TextureClassifier:
    return striate.TextureClassifier(n_folds=0, **parameters).fit(training.images, training.targets)


def compute_accuracy(classifier: striate.TextureClassifier, test: Subset) -> float:
    return classifier.score(test.images, test.targets)


def print_scores(name: str, scores: Sequence[float]) -> None:
    percentages = 100 * np.array(scores)
    spread = f" ± {percentages.std():.1f}, from {percentages.min():.1f} to {percentages.max():.1f}"
    print(f"{name}: {percentages.mean():.1f}%{spread if len(scores) > 1 else ''}", flush=True)


def crop_center(image: np.ndarray, side: int) -> np.ndarray:
    top, left = (max(0, (length - side) // 2) for length in image.shape)
    return image[top : top + side, left : left + side]


def zoom_image(image: np.ndarray, zoom: float) -> np.ndarray:
    """Resample with a Lanczos filter, and keep at most the central 200×200 pixels."""
    return crop_center(zoom_plane(image, zoom), 200)


def rotate_image(image: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate with bilinear interpolation, and keep the central square that has no empty corner at any angle."""
    return crop_center(ndimage.rotate(image, degrees, reshape=False, order=1), int(min(image.shape) / np.sqrt(2)))


def compute_binary_patterns(image: np.ndarray) -> np.ndarray:
    """Return the square roots of the histograms of uniform local binary patterns at radii 1, 2 and 3."""
    grey = np.uint8(np.rint(255 * image))
    histograms = []
    for radius in (1, 2, 3):
        codes = local_binary_pattern(grey, 8 * radius, radius, "uniform").astype(int)
        histograms.append(np.bincount(codes.ravel(), minlength=8 * radius + 2) / codes.size)
    return np.sqrt(np.concatenate(histograms))


def measure_accuracy(dataset: Subset) -> None:
    splits = [split_dataset(dataset, seed) for seed in range(SPLIT_COUNT)]
    print_scores("the default", [compute_accuracy(fit_classifier(training), test) for training, test in splits])


def measure_baselines(dataset: Subset, data: Path) -> None:
    """Compare with local binary patterns, in accuracy and time, and with filters that never saw KTH-TIPS."""

    def score_patterns(seed: int) -> float:
        training, test = split_indices(dataset.targets, seed)
        pipeline = make_pipeline(StandardScaler(), LogisticRegression(alpha=0.01, max_iter=5000))
        return pipeline.fit(patterns[training], dataset.targets[training]).score(patterns[test], dataset.targets[test])

    learned = build_default_model().fit(data / "train400")
    splits = [split_dataset(dataset, seed) for seed in range(SPLIT_COUNT)]
    start = time.perf_counter()
    patterns = np.array(parallel_map(compute_binary_patterns, dataset.images))
    score_patterns(0)
    middle = time.perf_counter()
    training, test = splits[0]
    compute_accuracy(striate.TextureClassifier(learned).fit(training.images, training.targets), test)
    print_comparison(
        "fit, cross-validate and score", time.perf_counter() - middle, "local binary patterns", middle - start
    )
    print_scores("local binary patterns", [score_patterns(seed) for seed in range(SPLIT_COUNT)])
    random = copy.deepcopy(learned)
    random.estimator_.bases_ = np.random.default_rng(0).standard_normal(learned.estimator_.bases_.shape)
    for name, model in {"random filters": random, "filters from train400": learned}.items():
        print_scores(name, [compute_accuracy(fit_classifier(training, model=model), test) for training, test in splits])


def measure_scale(dataset: Subset) -> None:
    """On split 0, zoom or crop the test images."""
    training, test = split_dataset(dataset, 0)
    classifiers = {max_zoom: fit_classifier(training, max_zoom=max_zoom) for max_zoom in (1, 2)}
    cases = {f"zoom {zoom}": test.transform_images(zoom_image, zoom) for zoom in ZOOMS}
    cases |= {"unchanged": test, "central 100×100": test.transform_images(crop_center, 100)}
    for name, case in cases.items():
        for max_zoom, classifier in classifiers.items():
            print_scores(f"{name}, max_zoom={max_zoom}", [compute_accuracy(classifier, case)])
        print_scores(f"{name}, flagged as unknown", [classifiers[2].predict_novelty(case.images).mean()])


def measure_rotation(dataset: Subset) -> None:
    """On split 0, train on the unrotated images and rotate the test images."""
    training, test = split_dataset(dataset, 0)
    for invariant in (False, True):
        classifier = fit_classifier(training, rotation_invariant=invariant)
        for degrees in ANGLES:
            accuracy = compute_accuracy(classifier, test.transform_images(rotate_image, degrees))
            print_scores(f"{degrees} degrees, rotation_invariant={invariant}", [accuracy])


def measure_novelty(dataset: Subset) -> None:
    """On each split, train on 7 random classes, and flag the test images of those and of the other 3."""
    rates: dict[str, list[float]] = {"known images flagged": [], "unseen images flagged": []}
    for seed in range(SPLIT_COUNT):
        training, test = split_dataset(dataset, seed)
        known = np.random.default_rng(seed).choice(10, KNOWN_CLASS_COUNT, replace=False)
        is_flagged = fit_classifier(training.select_classes(known)).predict_novelty(test.images)
        rates["known images flagged"].append(is_flagged[np.isin(test.targets, known)].mean())
        rates["unseen images flagged"].append(is_flagged[~np.isin(test.targets, known)].mean())
    for name, values in rates.items():
        print_scores(name, values)


def measure_segmentation(dataset: Subset) -> None:
    """On split 0, segment 2×2 mosaics of random test images from four different classes."""
    training, test = split_dataset(dataset, 0)
    classifier = fit_classifier(training)
    test = test.select(np.flatnonzero([min(image.shape) >= 200 for image in test.images]))
    for side in (200, 128):
        rng = np.random.default_rng(0)
        scores = []
        for _ in range(MOSAIC_COUNT):
            classes = rng.choice(10, 4, replace=False)
            sources = [test.images[rng.choice(np.flatnonzero(test.targets == target))] for target in classes]
            tiles = [crop_center(source, side) for source in sources]
            expected = np.kron(classes.reshape(2, 2), np.ones((side, side), int))
            scores.append(np.mean(classifier.segment(np.block([tiles[:2], tiles[2:]])) == expected))
        print_scores(f"pixels correct, tiles of {side}×{side}", scores)


def measure_color(dataset: Subset) -> None:
    """On split 0, give each image of two materials one of three tints, for six classes, and a random exposure."""
    rng = np.random.default_rng(0)

    def apply_tints(subset: Subset) -> Subset:
        subset = subset.select_classes(np.arange(2))
        tints = np.arange(len(subset.targets)) % len(TINTS)
        gains = np.array(TINTS)[tints] * rng.uniform(0.5, 1, (len(tints), 1))
        images = [image[..., None] * gain for image, gain in zip(subset.images, gains, strict=True)]
        return Subset(images, len(TINTS) * subset.targets + tints)

    training, test = map(apply_tints, split_dataset(dataset, 0))
    for color in (False, True):
        print_scores(f"tints, color={color}", [compute_accuracy(fit_classifier(training, color=color), test)])


def measure_leakage(dataset: Subset) -> None:
    """Cross-validate three random labels on 150 images, each present again as a flipped JPEG of quality 75."""

    def flip_and_compress(image: np.ndarray) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray(np.uint8(np.rint(255 * image[:, ::-1]))).save(file, "jpeg", quality=75)
        return np.asarray(Image.open(file))

    rng = np.random.default_rng(0)
    images = dataset.select(rng.choice(len(dataset.targets), 150, replace=False)).images
    labels = np.tile(np.arange(150) % 3, 2)
    classifier = striate.TextureClassifier().fit([*images, *map(flip_and_compress, images)], labels)
    print_scores("duplicates found", [np.mean(classifier.groups_[:150] == classifier.groups_[150:])])
    print_scores("cross-validated on random labels", [classifier.cv_accuracy_])


def main(data: Path) -> None:
    dataset = read_dataset(data)
    measure_baselines(dataset, data)
    measure_accuracy(dataset)
    measure_novelty(dataset)
    measure_scale(dataset)
    measure_rotation(dataset)
    measure_color(dataset)
    measure_segmentation(dataset)
    measure_leakage(dataset)
