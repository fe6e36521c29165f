"""Finding and opening the image files under a directory."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from striate.exceptions import FileAccessError, InputError, InvalidInputError, MissingPathError
from striate.io.axes import normalize_axes
from striate.io.formats.base import ImageFile
from striate.io.frames import open_input_file
from striate.io.image_files import SUFFIXES, VIDEO_SUFFIXES, get_format
from striate.io.outputs import is_output_directory, is_striate_output

ErrorHandler = Callable[[InputError], None]
"""Receives the error of one unreadable file or directory, in place of raising it."""

# Thumbnails, snapshots and deleted files: macOS archives, Synology, QNAP, Netatalk and Windows.
_SYSTEM_DIRECTORIES = frozenset(
    {
        "__macosx",
        "@eadir",
        "#recycle",
        "#snapshot",
        "@__thumb",
        "@recycle",
        "@recently-snapshot",
        "network trash folder",
        "$recycle.bin",
        "system volume information",
        "lost+found",
    }
)


@dataclass(frozen=True)
class FileListing:
    """The image files under a directory in sorted order, and the number of skipped files by suffix."""

    files: list[Path] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)

    def skip_file(self, path: Path) -> None:
        """Count `path` as skipped."""
        self.skipped[path.suffix.lower()] += 1


def format_skipped_counts(skipped: Counter[str]) -> str:
    """Format counts by suffix as `20 .heic, 1 .txt`, most frequent first."""
    return ", ".join(f"{count} {suffix or 'without a suffix'}" for suffix, count in skipped.most_common())


def _is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower() not in _SYSTEM_DIRECTORIES


def _list_entries(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir(), key=lambda entry: entry.name)
    except OSError as error:
        raise FileAccessError(
            f"{directory} cannot be listed ({error.strerror}); make it readable or move it away."
        ) from error


def list_visible_entries(directory: Path) -> list[Path]:
    """List a directory by name, without hidden entries and the directories that storage systems create."""
    return [path for path in _list_entries(directory) if _is_visible(path)]


def list_image_files(
    directory: Path, on_error: ErrorHandler | None = None, suffixes: tuple[str, ...] = SUFFIXES
) -> FileListing:
    """List the files under `directory` that have an image suffix and are not outputs of striate.

    Hidden and system directories are not entered, so their files are not counted as skipped.
    """
    listing = FileListing()

    def visit_directory(current: Path, ancestors: frozenset[Path], holds_outputs: bool) -> None:
        resolved = current.resolve()
        if resolved in ancestors:  # A symbolic link to a parent.
            return
        try:
            entries = _list_entries(current)
        except FileAccessError as error:
            if on_error is None:
                raise
            on_error(error)
            return
        for path in entries:
            if os.path.isdir(path):  # noqa: PTH112 - Never raises, on any version.
                if _is_visible(path):
                    visit_directory(path, ancestors | {resolved}, holds_outputs or is_output_directory(path))
            elif (
                holds_outputs or not _is_visible(path) or path.suffix.lower() not in suffixes or is_striate_output(path)
            ):
                listing.skip_file(path)
            else:
                listing.files.append(path)

    visit_directory(directory, frozenset(), holds_outputs=False)
    return listing


def open_image_files(
    path: Path,
    variable: str | None = None,
    axes: str | None = None,
    on_error: ErrorHandler | None = None,
    videos: bool = False,
) -> tuple[list[ImageFile], Counter[str]]:
    """Open the image files at or under `path`, and count the other files by suffix. There must be at least one.

    With `on_error`, each error is passed to it and the listing continues. With `videos`, video files are opened too.
    """
    axes = normalize_axes(axes)
    errors = []

    def handle_error(error: InputError) -> None:
        if on_error is None:
            raise error
        errors.append(error)
        on_error(error)

    if not path.exists():
        handle_error(MissingPathError(f"{path} does not exist; check the path."))
        return [], Counter()
    suffixes = SUFFIXES + VIDEO_SUFFIXES if videos else SUFFIXES
    listing = list_image_files(path, handle_error, suffixes) if path.is_dir() else FileListing([path])
    files = []
    for file_path in listing.files:
        try:
            if file_path.suffix.lower() not in suffixes:
                get_format(file_path)  # Raises the error that lists the image types.
            file = open_input_file(file_path, variable, axes)
        except InputError as error:
            handle_error(error)
            continue
        if file is None:
            listing.skip_file(file_path)
        else:
            files.append(file)
    if not files and not errors:
        handle_error(_build_no_image_error(path, listing.skipped, suffixes))
    return files, listing.skipped


def _build_no_image_error(path: Path, skipped: Counter[str], suffixes: tuple[str, ...]) -> InvalidInputError:
    if is_striate_output(path):
        return InvalidInputError(f"{path} holds no image: it is an output of striate. Pass the original images.")
    counts = f" (skipped: {format_skipped_counts(skipped)})" if skipped and path.is_dir() else ""
    hint = " The videos in a directory are read only for space-time patches." if skipped.keys() & VIDEO_SUFFIXES else ""
    return InvalidInputError(f"{path} holds no image{counts}; the supported types are {' '.join(suffixes)}.{hint}")
