import threading
import weakref

import joblib
import numpy as np
import pytest
from support import run_python
from threadpoolctl import threadpool_info

from striate.runtime.arrays import matmul
from striate.runtime.threads import limit_threads, parallel_map, resolve_thread_count, split_range


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_nested_maps_preserve_order():
    with limit_threads(3):
        actual = parallel_map(lambda i: parallel_map(lambda j: 10 * i + j, range(10)), range(10))
    assert np.ravel(actual).tolist() == list(range(100))


def test_map_uses_the_requested_thread_count():
    barrier = threading.Barrier(3, timeout=30)
    with limit_threads(3):
        assert sorted(parallel_map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]
    with limit_threads(1):
        assert set(parallel_map(lambda _: threading.get_ident(), range(20))) == {threading.get_ident()}


def test_exception_propagates_and_blas_is_restored():
    expected = get_blas_thread_counts()
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda i: 1 / (i - 5), range(9))
    assert get_blas_thread_counts() == expected


def test_blas_is_serial_in_every_thread_and_restored_afterwards():
    """SciPy loads a second BLAS while the limit is already in force."""
    code = """
import threading
from threadpoolctl import threadpool_info
from striate.runtime.threads import limit_threads, parallel_map

def get_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

def get_counts_concurrently(_):
    barrier.wait()
    return get_counts()

barrier = threading.Barrier(2, timeout=30)
print(get_counts())
with limit_threads(2):
    import scipy.linalg
    print(parallel_map(get_counts_concurrently, range(2)))
print(get_counts())"""
    before, during, after = run_python(code, OPENBLAS_NUM_THREADS="2", MKL_NUM_THREADS="2").splitlines()
    if before != "{2}":
        pytest.skip("requires a BLAS that can run two threads")
    assert (during, after) == ("[{1}, {1}]", "{2}")


@pytest.mark.parametrize(
    ("variable", "n_jobs", "expected"),
    [("", None, 8), ("3", None, 3), ("4,2", None, 4), ("64", None, 8), ("0", None, 8), ("3", -2, 7), ("3", 12, 12)],
)
def test_default_thread_count_honours_omp_num_threads(variable, n_jobs, expected, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert resolve_thread_count(n_jobs) == expected


def test_default_thread_count_honours_the_cpu_limit(monkeypatch):
    """joblib applies this variable together with the affinity mask and the cgroup quota."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert resolve_thread_count(None) == resolve_thread_count(-1) == 1


def test_joblib_workers_share_the_cpus():
    code = """
from joblib import Parallel, delayed
from striate.runtime.threads import resolve_thread_count
print(Parallel(2)([delayed(resolve_thread_count)(None)]))"""
    assert run_python(code, OMP_NUM_THREADS=None) == f"[{max(1, joblib.cpu_count() // 2)}]\n"


def test_zero_threads_raises_value_error():
    with pytest.raises(ValueError, match="n_jobs must be an integer >= 1, got 0"):
        resolve_thread_count(0)


def test_split_range_gives_near_equal_blocks():
    assert split_range(10, 4) == [slice(0, 3), slice(3, 6), slice(6, 10)]


def test_parallel_matmul_matches_numpy(rng):
    left = rng.standard_normal((1100, 200))
    right = rng.standard_normal((200, 150))
    np.testing.assert_allclose(matmul(left, right), left @ right, atol=1e-12)


def test_nested_map_releases_its_arrays_while_workers_are_busy():
    barrier = threading.Barrier(2, timeout=10)

    def run_inner_map():
        array = np.zeros(4)
        parallel_map(lambda index: array[index], range(4))
        return weakref.ref(array)

    def check_release(_):
        barrier.wait()
        is_released = run_inner_map()() is None
        barrier.wait()
        return is_released

    with limit_threads(2):
        assert parallel_map(check_release, range(2)) == [True, True]
