import platform
import tracemalloc

import numpy as np
import pytest
from support import run_python

from striate.runtime.buffers import allocate_array, reuse_buffers
from striate.runtime.threads import limit_threads, parallel_map

SHAPE = (512, 256)


def test_buffer_is_reused_only_after_its_last_view_is_released():
    with reuse_buffers():
        array = allocate_array(SHAPE, np.float64)
        address = array.ctypes.data
        view = array.T[3:].view(np.int64)
        del array
        other = allocate_array(SHAPE, np.float64)
        assert not np.shares_memory(other, view)
        del view
        unpooled = np.empty(SHAPE)  # This would take the address if the buffer had been freed.
        assert allocate_array(SHAPE, np.float64).ctypes.data == address != unpooled.ctypes.data


def test_concurrent_arrays_never_share_memory():
    def fill_and_check(value):
        array = allocate_array(SHAPE, np.float64)
        array[:] = value
        return bool((array == value).all())

    with limit_threads(4):
        assert all(parallel_map(fill_and_check, range(400)))


def test_pool_is_freed_on_exit_even_if_a_result_is_kept():
    tracemalloc.start()
    try:
        with reuse_buffers():
            arrays = [allocate_array(SHAPE, np.float64) for _ in range(20)]
            result = arrays[0]
            del arrays
            assert tracemalloc.get_traced_memory()[0] > 20 * result.nbytes
        assert tracemalloc.get_traced_memory()[0] < 2 * result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc")
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("striate.solve_nonnegative_qp([[1.0]], [[-1.0]]); striate.ImageModel, striate.denoise", "True"),
        ("assert main(['--version']) == 0", "True"),
        ("sys.argv = ['striate', '--version']; assert main() == 0", "False"),
    ],
    ids=["library", "command-in-a-program", "command-line"],
)
def test_only_the_command_line_tunes_the_allocator(statement, expected):
    """An untuned glibc returns a freed 24 MB block to the system."""
    code = f"""
import mmap, pathlib, sys, numpy, striate
from striate.cli import main
{statement}

def get_resident_bytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

array = numpy.ones(3_000_000)
resident_bytes = get_resident_bytes()
del array
print(resident_bytes - get_resident_bytes() > 20e6)"""
    assert run_python(code).split()[-1] == expected
