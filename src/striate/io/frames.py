"""References to the grey or colour images in a file."""

from dataclasses import dataclass
from pathlib import Path

from striate.io.conversion import render_plane
from striate.io.formats.base import ImageFile
from striate.io.image_files import is_video_path, open_image_file, open_video_file
from striate.io.outputs import is_striate_output
from striate.io.record import ImageRecord


@dataclass(frozen=True, slots=True)
class Frame:
    """One grey or colour image of a file. `index` counts the images of the file."""

    file: ImageFile
    index: int
    record_index: int
    plane_index: int
    image_index: int

    @property
    def path(self) -> Path:
        """The path of the file."""
        return self.file.path

    @property
    def size(self) -> tuple[int, int]:
        """The stored height and width, which an EXIF rotation may exchange."""
        header = self.file.headers[self.record_index]
        return header.shape[header.axes.index("Y")], header.shape[header.axes.index("X")]

    def read_record(self) -> ImageRecord:
        """Decode the image as upright grey or RGB values on their stored scale."""
        return render_plane(self.file.read_plane(self.record_index, self.plane_index), self.image_index)


def open_input_file(path: Path, variable: str | None = None, axes: str | None = None) -> ImageFile | None:
    """Open a file, or return None if it holds no image. An array written by striate needs `variable` or `axes`."""
    if is_video_path(path):
        return open_video_file(path)
    if variable is None and axes is None and path.suffix.lower() != ".png" and is_striate_output(path):
        return None
    file = open_image_file(path, variable, axes)
    return file if file.headers else None


def list_frames(file: ImageFile) -> list[Frame]:
    """List the images of a file in their stored order."""
    return [Frame(file, index, *location) for index, location in enumerate(file.list_images())]
