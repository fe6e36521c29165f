"""Reading every image of a container costs work linear in its size, in any order. Work is counted, not timed."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import tifffile
from file_support import build_cell_array, write_frames, write_mat73
from scipy.io import savemat

from striate import read_images
from striate.io import block_cache
from striate.io.formats import mat5, numpy_files, png


def count_calls(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def read_in_random_order(path, expected, rng):
    images = read_images(path)
    order = rng.permutation(len(images))
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(images.__getitem__, order)), np.float32(expected[order] / 255))


@pytest.mark.parametrize("metadata", [None, {}])
def test_each_tiff_page_is_parsed_and_decoded_once(metadata, tmp_path, rng):
    stack = rng.integers(0, 256, (80, 6, 7), dtype=np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for plane in stack:
            tiff.write(plane, compression="zlib", metadata=metadata)
    with count_calls(tifffile.TiffPage, "__init__") as parse, count_calls(tifffile.TiffPage, "asarray") as decode:
        read_in_random_order(tmp_path / "a.tif", stack, rng)
    assert len(stack) <= parse.call_count <= 2 * len(stack)
    assert decode.call_count == len(stack)


CONTAINERS = {
    "a.npz": (np.savez_compressed, numpy_files._NpzContainer, "read_array"),
    "a.png": (write_frames, png.PngFile, "_composite_frames"),
    "stack.mat": (
        lambda path, stack: savemat(path, {"X": np.moveaxis(stack, 0, -1)}, do_compression=True),
        mat5.Mat5Container,
        "_read_element",
    ),
    "cells.mat": (
        lambda path, stack: savemat(path, {"X": build_cell_array(stack)}, do_compression=True),
        mat5.Mat5Container,
        "_read_element",
    ),
    "volume.tif": (
        lambda path, stack: tifffile.imwrite(path, stack, volumetric=True, compression="zlib"),
        tifffile.TiffPage,
        "asarray",
    ),
}


@pytest.mark.parametrize(("memory_bytes", "max_decodes"), [(10**6, 1), (1, 2)])
@pytest.mark.parametrize("name", CONTAINERS)
def test_interleaved_stacks_are_decoded_at_most_twice(name, memory_bytes, max_decodes, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(block_cache, "MAX_MEMORY_BYTES", memory_bytes)
    write, owner, method = CONTAINERS[name]
    stacks = rng.integers(0, 256, (3, 20, 6, 7), dtype=np.uint8)
    for index, stack in enumerate(stacks):
        write(tmp_path / f"{index}{name}", stack)
    with count_calls(owner, method) as decode:
        read_in_random_order(tmp_path, np.concatenate(stacks), rng)
    assert len(stacks) <= decode.call_count <= max_decodes * len(stacks)


def test_version_7_3_cells_are_read_in_any_order(tmp_path, rng):
    stack = rng.integers(0, 256, (12, 6, 7), dtype=np.uint8)
    write_mat73(tmp_path / "a.mat", "gzip", X=list(stack))
    read_in_random_order(tmp_path / "a.mat", stack, rng)


def test_the_blocks_of_a_released_owner_are_dropped():
    cache = block_cache.BlockCache()
    decode = mock.Mock(return_value=np.zeros(3))
    cache.get_block(0, "key", decode)
    cache.get_block(0, "key", decode)
    cache.release_owner(0)
    cache.get_block(0, "key", decode)
    assert decode.call_count == 2
