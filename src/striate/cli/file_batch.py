"""The file loop of the commands that write a copy of each image file with new pixel values."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from striate.cli.batch import BatchRun
from striate.cli.inputs import print_skipped_files, report_failed_files
from striate.cli.output_directory import lock_output_directory, lock_output_file, suggest_resume
from striate.cli.progress import print_status
from striate.exceptions import InputError, InvalidInputError
from striate.io.directories import list_image_files, open_image_files
from striate.io.files import check_output, check_outputs
from striate.io.formats.base import ImageFile
from striate.io.image_files import plan_output
from striate.io.outputs import DIRECTORY_MARKER, is_output_directory
from striate.io.record import ImageRecord

RecordsProcessor = Callable[[list[ImageRecord]], list[ImageRecord]]
"""Maps the records of one file to records that differ only in pixel values."""


class FileBatch:
    """One source file and its target, or a source directory and the directory that mirrors it."""

    def __init__(self, source: Path, target: Path, as_float: bool, resume: bool, overwrite: bool) -> None:
        self.source = source
        self.is_directory = source.is_dir()
        self.is_nested = self.is_directory and _check_target_directory(source, target)
        self.target = target / source.name if not self.is_directory and target.is_dir() else target
        self.as_float = as_float
        self.resume = resume
        self.overwrite = overwrite
        self.errors: list[InputError] = []
        self.outputs: dict[Path, ImageFile] = {}

    def open_files(self, variable: str | None, axes: str | None, excluded: Path | None = None) -> Sequence[ImageFile]:
        """Read the headers of the source files, and print the number of skipped ones.

        `excluded` is another argument of the command, which is not a source even if the directory contains it.
        """
        files, skipped = open_image_files(
            self.source, variable, axes, self.errors.append if self.is_directory else None
        )
        if excluded and self.is_directory:
            files = [file for file in files if file.path.resolve() != excluded.resolve()]
        self.outputs = {
            self.target / file.path.relative_to(self.source) if self.is_directory else self.target: file
            for file in files
        }
        print_skipped_files(skipped)
        return files

    def process_files(
        self,
        process_records: RecordsProcessor,
        participle: str,
        settings: tuple[Any, ...],
        inputs: Sequence[Path] = (),
        locks: Sequence[AbstractContextManager[Any]] = (),
        callback: Callable[[Path], None] | None = None,
    ) -> None:
        """Write the output of each opened file. Files that fail are listed at the end, and then raise.

        `participle` completes "cannot be ..." in an error. A resumed run must have equal `settings`. No output may
        replace one of `inputs`. `locks` are held while files are written, and `callback` receives each source path
        whose output has been written.
        """
        processed_count = 0
        kept_count = 0
        with ExitStack() as stack:
            if self.is_directory:
                stack.enter_context(lock_output_directory(self.target))
                stack.enter_context(suggest_resume())
            else:
                stack.enter_context(lock_output_directory(self.target.resolve().parent, self.target.resolve().name))
            check_outputs(self.outputs, self.overwrite or self.resume, [self.source, *inputs])
            for lock in locks:
                stack.enter_context(lock)
            run = self._start_run(settings)
            for output, file in self.outputs.items():
                try:
                    if run.is_up_to_date(file.path, output):
                        kept_count += 1
                        continue
                    self._process_file(file, output, process_records, participle, run.may_replace(output))
                except InputError as error:
                    self.errors.append(error)
                else:
                    processed_count += 1
                    print(output, flush=True)
                    if callback:
                        callback(file.path)
            if not self.is_directory and processed_count:
                run.save_state()
        if kept_count:
            print_status(f"Kept {kept_count} existing output(s).")
        report_failed_files(self.errors, processed_count + kept_count)

    def _start_run(self, settings: tuple[Any, ...]) -> BatchRun:
        digest = hashlib.sha256(ascii((self.source.resolve(), *settings, self.as_float)).encode()).hexdigest()
        has_outputs = any(output.exists() for output in self.outputs)
        run = BatchRun.from_flags(self.target, digest, has_outputs, self.resume, self.overwrite)
        if self.is_nested and self.outputs:
            (self.target / DIRECTORY_MARKER).mkdir(exist_ok=True)
        if self.is_directory:
            run.save_state()
        return run

    def _process_file(
        self, file: ImageFile, output: Path, process_records: RecordsProcessor, participle: str, overwrite: bool
    ) -> None:
        """Write one output. A format that cannot hold it is refused before any processing."""
        with ExitStack() as stack:
            if self.is_directory:  # Another run may write this file alone, or a directory that overlaps this one.
                stack.enter_context(lock_output_file(output, overwrite))
            else:
                check_output(output, overwrite)
            plan = plan_output(output, file, self.as_float)
            try:
                records = process_records(plan.records)
            except InvalidInputError as error:
                raise InvalidInputError(f"{file.path} cannot be {participle}: {error}") from error
            plan.write(records)


def _check_target_directory(source: Path, target: Path) -> bool:
    """Raise if `target` cannot hold the results for the directory `source`. Return whether it lies inside `source`."""
    if target.is_file() or target.resolve() == source.resolve():
        raise InvalidInputError(f"{target} is a file or the input itself; choose another output directory.")
    is_nested = source.resolve() in target.resolve().parents
    if is_nested and target.is_dir() and not is_output_directory(target) and list_image_files(target).files:
        raise InvalidInputError(
            f"{target} is inside the input directory and holds input images; choose another output directory."
        )
    return is_nested
