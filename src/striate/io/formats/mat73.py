"""The arrays of a version 7.3 MATLAB file: HDF5, with every array stored transposed."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from striate.io.formats.arrays import ArrayContainer, StoredArray

Route = tuple[str | tuple[int, ...], ...]
"""The steps from the root to a dataset: the name of a group's member, or an index into an array of references."""

_NUMERIC_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


def _get_class(node: Any) -> str | None:
    name = node.attrs.get("MATLAB_class")
    return name.decode() if isinstance(name, bytes) else name


def _walk_node(node: Any, name: str, route: Route) -> Iterator[StoredArray]:
    if "MATLAB_sparse" in node.attrs or "MATLAB_empty" in node.attrs:
        return
    if isinstance(node, h5py.Group):
        for key in node:
            # Names that start with # hold the contents of cells and objects. Links would lead into other files.
            if not key.startswith("#") and isinstance(node.get(key, getlink=True), h5py.HardLink):
                yield from _walk_node(node[key], f"{name}.{key}" if name else key, (*route, key))
    elif h5py.check_ref_dtype(node.dtype):
        for index, reference in np.ndenumerate(node[()]):
            yield from _walk_node(node.file[reference], name, (*route, index))
    elif node.dtype.kind in "biuf" and _get_class(node) in (None, *_NUMERIC_CLASSES):
        dtype = np.dtype(_NUMERIC_CLASSES.get(_get_class(node) or "", node.dtype))
        yield StoredArray(name, node.shape[::-1], dtype, route)


def _follow_route(file: Any, route: Route) -> Any:
    node = file
    for step in route:
        node = node[step] if isinstance(step, str) else file[node[step]]
    return node


class Mat73Container(ArrayContainer):
    """A copy is the whole file with some datasets overwritten."""

    def list_arrays(self) -> list[StoredArray]:
        with self.path.open("rb") as stream, h5py.File(stream, "r") as file:
            return list(_walk_node(file, "", ()))

    def read_array(self, array: StoredArray, get_block: Callable[..., np.ndarray]) -> np.ndarray:
        with self.path.open("rb") as stream, h5py.File(stream, "r") as file:
            return _follow_route(file, array.location)[()].astype(array.dtype, copy=False).T

    def write_copy(self, path: Path, replacements: Sequence[tuple[StoredArray, np.ndarray]]) -> None:
        shutil.copyfile(self.path, path)
        # Through a Python file object, a failed write raises OSError and no HDF5 lock is taken.
        with path.open("rb+") as stream, h5py.File(stream, "r+") as file:
            for array, values in replacements:
                dataset = _follow_route(file, array.location)
                is_in_this_file = not (dataset.external or dataset.is_virtual)
                if is_in_this_file and values.dtype == array.dtype and np.can_cast(values.dtype, dataset.dtype):
                    dataset[...] = values.T.astype(dataset.dtype)
                else:
                    _replace_dataset(file, array, values)


def _replace_dataset(file: Any, array: StoredArray, values: np.ndarray) -> None:
    """Recreate a dataset with the dtype of `values`, and repair the reference to it if it is in a cell."""
    dataset = _follow_route(file, array.location)
    name = dataset.name
    attributes = dict(dataset.attrs)
    layout = {key: getattr(dataset, key) for key in ("chunks", "compression", "compression_opts")}
    if values.dtype.name != array.dtype.name:
        attributes["MATLAB_class"] = np.bytes_("single")
        attributes.pop("MATLAB_int_decode", None)
    del file[name]
    dataset = file.create_dataset(name, data=values.T, **layout)
    dataset.attrs.update(attributes)
    if not isinstance(array.location[-1], str):
        _follow_route(file, array.location[:-1])[array.location[-1]] = dataset.ref
