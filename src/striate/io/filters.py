"""Reading a stack of filters from a NumPy or MATLAB file."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from striate._validation import check_choice, check_finite
from striate.exceptions import InvalidInputError, MissingPathError
from striate.io.files import expand_path
from striate.io.filter_axes import arrange_filters, check_filter_axes, describe_filter_shapes, list_filter_axes
from striate.io.formats.arrays import ArrayFile, StoredArray, choose_variable
from striate.io.formats.base import translate_read_errors
from striate.io.image_files import get_format


def read_filters(path: Path, variable: str | None = None, axes: str | None = None) -> np.ndarray:
    """Read square filters as (n, size, size), or as (n, n_frames, size, size, n_channels) if they have more axes."""
    axes = None if axes is None else check_filter_axes(axes)
    path = expand_path(path)
    if not path.is_file():
        raise MissingPathError(f"{path} is not a file; check the path.")
    check_choice(f"the suffix of {path}", path.suffix.lower(), (".npy", ".npz", ".mat"))
    file_format = get_format(path)
    assert issubclass(file_format, ArrayFile)

    def get_shape(array: StoredArray) -> tuple[int, ...]:
        """Without `axes`, axes of length 1 carry no information."""
        return tuple(length for length in array.shape if axes or length != 1)

    def holds_filters(array: StoredArray) -> bool:
        return array.dtype.kind in "biuf" and bool(list_filter_axes(get_shape(array), axes, file_format.is_matlab))

    with translate_read_errors(path):
        container = file_format.open_container(path)
        arrays = container.list_arrays()
        candidates = [array for array in arrays if holds_filters(array)]
        name = choose_variable(path, list(dict.fromkeys(array.name for array in candidates)), variable, "filters")
        if name is None:
            shapes = ", ".join(dict.fromkeys(f"{array.name} {array.shape}" for array in arrays)) or "no array"
            expected = f"the axes {axes}" if axes else f"shape {describe_filter_shapes(file_format.is_matlab)}"
            raise InvalidInputError(f"{path} holds no stack of square filters ({shapes}); save them with {expected}.")
        blocks: dict[object, np.ndarray] = {}

        def get_block(key: object, decode: Callable[[], np.ndarray]) -> np.ndarray:
            return blocks[key] if key in blocks else blocks.setdefault(key, decode())

        stacks = [
            check_finite(str(path), container.read_array(array, get_block)).reshape(get_shape(array))
            for array in candidates
            if array.name == name
        ]
        clips = np.concatenate([arrange_filters(stack, axes, file_format.is_matlab) for stack in stacks])
    return clips[:, 0, :, :, 0] if clips.shape[1] == clips.shape[4] == 1 else clips
