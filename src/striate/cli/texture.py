"""`striate texture fit`, `striate texture predict` and `striate texture segment`."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import App

from striate.cli.inputs import print_skipped_files, report_failed_files
from striate.cli.progress import print_status
from striate.exceptions import FileAccessError, InputError, InvalidInputError

if TYPE_CHECKING:
    from striate.images.datasets import ImageSet
    from striate.texture.classifier import TextureClassifier

texture = App(name="texture", help="Train a texture classifier, and label or segment new images.")

_MAP_SUFFIXES = (".png", ".pdf", ".svg")


def _escape_text(value: Any) -> str:
    """Escape the characters that are not printable: a name may hold a line break or a terminal's control code."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(value))


def _print_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    cells = [[_escape_text(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _read_classes(directory: Path, variable: str | None, axes: str | None) -> "tuple[ImageSet, list[str]]":
    """Return the images under each subdirectory, labelled with its name. Print the number of skipped files."""
    from striate.images.datasets import ImageSet, find_images
    from striate.io.directories import format_skipped_counts, list_visible_entries

    if not directory.is_dir():
        raise FileAccessError(f"{directory} is not a directory; pass one that holds a subdirectory for each class.")
    entries = list_visible_entries(directory)
    class_directories = [path for path in entries if path.is_dir()]
    if len(class_directories) < 2:
        raise InvalidInputError(
            f"{directory} must hold a subdirectory for each of at least two classes, got {len(class_directories)}."
        )
    frames: list[Any] = []
    labels = []
    skipped: Counter[str] = Counter()
    for path in class_directories:
        images = find_images([path], variable, axes)
        frames += images.frames
        labels += [unicodedata.normalize("NFC", path.name)] * len(images)  # macOS stores accents decomposed.
        skipped += images.skipped
    print_skipped_files(skipped)
    if loose_suffixes := Counter(path.suffix.lower() for path in entries if not path.is_dir()):
        print_status(f"Skipped the files that are in no class directory: {format_skipped_counts(loose_suffixes)}.")
    return ImageSet(frames), labels


def _print_validation(classifier: "TextureClassifier") -> None:
    confusion = classifier.confusion_
    if classifier.cv_accuracy_ is not None:
        print(f"Cross-validated accuracy: {classifier.cv_accuracy_:.1%} of {confusion.sum()} images")
        print("Rows are true classes, and columns are predicted classes.")
        rows = [[index + 1, name, *confusion[index]] for index, name in enumerate(classifier.classes_)]
        _print_table(["", "class", *(str(row[0]) for row in rows)], rows)
    group_sizes = Counter(classifier.groups_.tolist()).values()
    if grouped_count := sum(size for size in group_sizes if size > 1):
        print_status(f"{grouped_count} images are near-duplicates or frames of one file, and were held out together.")
    for name in classifier.classes_[~confusion.any(axis=1)]:
        print_status(
            f"The class {name.item()!r} has one image or one group of related images, so it was not cross-validated."
        )


def _load_classifier(path: Path, jobs: int | None) -> "TextureClassifier":
    from striate.persistence.storage import load
    from striate.texture.classifier import TextureClassifier

    classifier = load(path)
    if not isinstance(classifier, TextureClassifier) or not hasattr(classifier, "features_"):
        raise InvalidInputError(f"{path} is not a texture classifier; pass a file written by `striate texture fit`.")
    classifier.features_.set_params(n_jobs=jobs)
    return classifier


def _list_label_names(classifier: "TextureClassifier") -> list[str]:
    """Return the class names, followed by a name for unknown textures that differs from all of them."""
    names = [str(name) for name in classifier.classes_]
    unknown_name = "unknown"
    while unknown_name in names:
        unknown_name = f"({unknown_name})"
    return [*names, unknown_name]


@texture.command(sort_key=0)
def fit(
    folder: Path,
    *,
    out: Path = Path("texture.npz"),
    model: Path | None = None,
    rotation_invariant: bool = False,
    color: bool = False,
    max_zoom: float = 2.0,
    seed: int = 0,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> None:
    """Fit a classifier, and print its cross-validated accuracy and confusion matrix.

    Parameters
    ----------
    folder
        A directory with one subdirectory of images for each class.
    out
        The classifier file to write.
    model
        Take the filters from this file, written by `striate fit`, which may have at most 128 bases. By default they are
        learned from the images.
    rotation_invariant
        Recognise each texture at any angle. This is several times slower.
    color
        Use colour as well as luminance.
    max_zoom
        Also train on copies of the images enlarged and reduced by up to about this factor.
    seed
        The same seed gives the same classifier.
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    jobs
        The number of threads. The default is every available core.
    overwrite
        Replace the output if it exists.
    """
    from striate.cli.models import load_image_model
    from striate.cli.output_directory import lock_output_file
    from striate.persistence.storage import save
    from striate.texture.classifier import TextureClassifier

    with lock_output_file(out, overwrite, [folder, model] if model else [folder]):
        images, labels = _read_classes(folder, variable, axes)
        classifier = TextureClassifier(
            load_image_model(model) if model else None,
            random_state=seed,
            n_jobs=jobs,
            rotation_invariant=rotation_invariant,
            color=color,
            max_zoom=max_zoom,
        )
        save(classifier.fit(images, labels), out)
    _print_validation(classifier)
    print(out)


@texture.command(sort_key=1)
def predict(
    model: Path,
    *paths: Path,
    out: Path | None = None,
    always_label: bool = False,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> None:
    """Label images. An image that belongs to no trained class is labelled "unknown".

    Parameters
    ----------
    model
        A file written by `striate texture fit`.
    paths
        Image files and directories.
    out
        Write a CSV file, with the probability of every class, instead of printing a table.
    always_label
        Give every image its most probable class, and report none as unknown.
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    jobs
        The number of threads. The default is every available core.
    overwrite
        Replace the output if it exists.
    """
    from striate.cli.output_directory import lock_output_file
    from striate.images.datasets import find_images
    from striate.report.table import Table

    with lock_output_file(out, overwrite, [model, *paths]) if out else nullcontext():
        classifier = _load_classifier(model, jobs)
        if not (hasattr(classifier, "novelty_") or always_label):
            print_status(f"{model} was saved by striate 0.1.0 and cannot report unknown textures; fit it again.")
        errors: list[InputError] = []
        images = find_images(sorted(paths, key=lambda path: path.parts), variable, axes, on_error=errors.append)
        print_skipped_files(images.skipped)
        predictions, failures = _predict_images(classifier, images)
        *names, unknown_name = _list_label_names(classifier)
        rows = []
        for image_name, probabilities, novelty in predictions:
            nearest = names[probabilities.argmax()]
            label = unknown_name if novelty > 1 and not always_label else nearest
            rows.append([image_name, label, probabilities.max(), *probabilities, nearest, novelty])
        if rows and out:
            columns = ["image", "label", "probability", *(f"p({name})" for name in names), "nearest", "novelty"]
            Table("labels", columns, rows).save(out)
            print(out)
        elif rows:
            _print_table(
                ["image", "label", "probability"],
                [
                    [image_name, label, f"{probability:.3f}"]
                    if label == nearest
                    else [image_name, f"{label} (nearest: {nearest})", "-"]
                    for image_name, label, probability, *_, nearest, _novelty in rows
                ],
            )
    report_failed_files([*errors, *failures.values()], len({frame.path for frame in images.frames} - set(failures)))


def _predict_images(
    classifier: "TextureClassifier", images: "ImageSet"
) -> tuple[list[tuple[str, Any, float]], dict[Path, InputError]]:
    """Return the name, probabilities and novelty of each usable image, and the first error of each other file."""
    from striate.runtime.threads import limit_threads, parallel_map
    from striate.texture.classifier import compute_probabilities, get_novelty_detector
    from striate.texture.features import describe_images

    detector = get_novelty_detector(classifier) if hasattr(classifier, "novelty_") else None
    stack_paths = {frame.path for frame in images.frames if frame.index}

    def predict_image(index: int) -> tuple[str, Any, float] | InputError:
        frame = images.frames[index]
        try:
            features, pixel_counts = describe_images(classifier.features_, images[index : index + 1])
        except InputError as error:
            return error
        name = f"{frame.path}[{frame.index}]" if frame.path in stack_paths else str(frame.path)
        novelty = float("nan") if detector is None else detector.compute_scores(features, pixel_counts)[0]
        return name, compute_probabilities(classifier, features)[0], novelty

    with limit_threads(classifier.features_.n_jobs):
        results = parallel_map(predict_image, range(len(images)))
    failures: dict[Path, InputError] = {}
    for frame, result in zip(images.frames, results, strict=True):
        if isinstance(result, InputError):
            failures.setdefault(frame.path, result)
    return [result for result in results if not isinstance(result, InputError)], failures


@texture.command(sort_key=2)
def segment(
    model: Path,
    image: Path,
    *,
    out: Path = Path("segmentation.png"),
    labels: Path | None = None,
    window_size: int = 64,
    mark_unknown: bool = False,
    variable: str | None = None,
    axes: str | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> None:
    """Label the regions of one image, draw the map and print the area of each label.

    Parameters
    ----------
    model
        A file written by `striate texture fit`.
    image
        A file that holds one image.
    out
        The drawn map: a .png, .pdf or .svg file.
    labels
        Also write each pixel's label to this .npy file, as the index that the printed table shows.
    window_size
        The side, in pixels, of the windows that are classified first. Regions narrower than about 0.6 windows join
        their neighbours.
    mark_unknown
        Label the regions that belong to no trained class "unknown".
    variable
        The array to read from .mat and .npz files.
    axes
        The axes of arrays whose file does not name them, such as ZYX or YXC.
    jobs
        The number of threads. The default is every available core.
    overwrite
        Replace the outputs if they exist.
    """
    import numpy as np
    from matplotlib.figure import Figure

    from striate.cli.figure_files import save_figure
    from striate.cli.inputs import read_input_images
    from striate.cli.output_directory import lock_output_file
    from striate.figures.segmentation import plot_segmentation
    from striate.io.files import CheckedWriter, write_atomically
    from striate.io.outputs import mark_npy_output
    from striate.texture.classifier import segment_to_indices

    suffix = out.suffix.lower()
    if suffix not in _MAP_SUFFIXES:
        raise InvalidInputError(f"--out must end in one of {', '.join(_MAP_SUFFIXES)}, got {out}.")
    if labels and labels.suffix.lower() != ".npy":
        raise InvalidInputError(f"--labels must end in .npy, got {labels}.")
    with ExitStack() as stack:
        for path in filter(None, (out, labels)):
            stack.enter_context(lock_output_file(path, overwrite, [model, image]))
        classifier = _load_classifier(model, jobs)
        images = read_input_images([image], variable, axes)
        if len(images) > 1:
            raise InvalidInputError(f"{image} holds {len(images)} images; pass a file that holds one.")
        indices = segment_to_indices(classifier, images, window_size, mark_unknown)
        names = _list_label_names(classifier)
        figure = Figure(figsize=(8, 8))
        plot_segmentation(figure.subplots(), images[0], indices, [_escape_text(name) for name in names])
        save_figure(figure, out)
        if labels:
            with write_atomically(labels) as temporary, CheckedWriter(temporary) as file:
                np.save(file, indices)
                mark_npy_output(file)
    values, counts = np.unique(indices, return_counts=True)
    rows = [[value, names[value], f"{count / indices.size:.1%}"] for value, count in zip(values, counts, strict=True)]
    _print_table(["index", "label", "area"], rows)
    print(out)
