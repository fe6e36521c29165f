"""Reading the image arguments of a command, and reporting the files that were skipped or unreadable."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from striate.cli.progress import print_diagnostic, print_status
from striate.exceptions import InputError, InvalidInputError

if TYPE_CHECKING:
    from striate.images.datasets import ImageSet


def print_skipped_files(skipped: Counter[str]) -> None:
    """Print the number of skipped files by suffix, if there are any."""
    from striate.io.directories import format_skipped_counts

    if count := skipped.total():
        noun = "file" if count == 1 else "files"
        counts = format_skipped_counts(skipped)
        print_status(f"Skipped {count} {noun} (not a supported image, or an output of striate): {counts}.")


def read_input_images(
    paths: Sequence[Path],
    variable: str | None = None,
    axes: str | None = None,
    *,
    default_to_samples: bool = False,
    color: bool = False,
    videos: bool = False,
) -> "ImageSet":
    """Call `read_images` and print the skipped files. With `default_to_samples`, no path means `sample_images()`."""
    from striate.images.datasets import read_images, sample_images

    if default_to_samples and not paths:
        if videos:
            raise InvalidInputError("No video is built in. Pass videos, stacks or directories of numbered frames.")
        return sample_images(color)
    images = read_images(*paths, variable=variable, axes=axes, color=color, videos=videos)
    print_skipped_files(images.skipped)
    return images


def read_sound_images(
    paths: Sequence[Path], variable: str | None = None, axes: str | None = None
) -> "tuple[ImageSet, list[InputError]]":
    """Return the images of the files that decode, and one error for each other file. Print the skipped files.

    Every image is decoded once here. The returned set may be empty. Pass the errors to `report_failed_files`.
    """
    from striate.images.datasets import ImageSet, find_images

    errors: list[InputError] = []
    images = find_images(paths, variable, axes, on_error=errors.append)
    print_skipped_files(images.skipped)
    failed_paths = set()
    for index, frame in enumerate(images.frames):
        if frame.path not in failed_paths:
            try:
                images[index]
            except InputError as error:
                errors.append(error)
                failed_paths.add(frame.path)
    return ImageSet([frame for frame in images.frames if frame.path not in failed_paths]), errors


def report_failed_files(errors: Sequence[InputError], processed_count: int) -> None:
    """List the files of a batch that failed and raise, so that the exit code is 2. Do nothing if none failed."""
    if len(errors) == 1 and not processed_count:
        raise errors[0]
    for error in errors:
        print_diagnostic("error", error)
    if errors:
        raise InvalidInputError(
            f"{len(errors)} of {len(errors) + processed_count} files could not be processed; they are listed above."
        )
