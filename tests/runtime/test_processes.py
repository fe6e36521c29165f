import concurrent.futures
import multiprocessing
import os
import sys
from contextvars import copy_context
from functools import partial

import pytest

from striate.runtime.processes import allow_forking, run_in_processes
from striate.runtime.threads import limit_threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")


def run_with_forking(tasks, n_jobs=2):
    context = copy_context()
    context.run(allow_forking)

    def run_tasks():
        with limit_threads(n_jobs):
            return run_in_processes(tasks)

    return context.run(run_tasks)


def test_closures_run_in_other_processes_and_results_keep_their_order():
    indices, process_ids = zip(*run_with_forking([lambda i=i: (i, os.getpid()) for i in range(7)]), strict=True)
    assert indices == tuple(range(7))
    assert os.getpid() not in process_ids


def test_library_calls_and_one_job_do_not_fork():
    with limit_threads(2):
        assert run_in_processes([os.getpid] * 2) == [os.getpid()] * 2
    assert run_with_forking([os.getpid] * 2, n_jobs=1) == [os.getpid()] * 2


def test_error_in_a_task_reaches_the_caller():
    with pytest.raises(ValueError, match="seven"):
        run_with_forking([os.getpid, partial(int, "seven")])


def test_host_without_semaphores_runs_tasks_serially(monkeypatch):
    def raise_os_error(*arguments):
        raise OSError("Function not implemented")

    monkeypatch.setattr(concurrent.futures, "ProcessPoolExecutor", raise_os_error)
    assert run_with_forking([os.getpid] * 2) == [os.getpid()] * 2


def test_failed_second_fork_leaves_no_worker(monkeypatch):
    def fork_once():
        monkeypatch.setattr(os, "fork", partial(os.close, -1))  # Raises OSError.
        return fork()

    fork = os.fork
    earlier_children = set(multiprocessing.active_children())
    monkeypatch.setattr(os, "fork", fork_once)
    assert run_with_forking([os.getpid] * 2) == [os.getpid()] * 2
    assert set(multiprocessing.active_children()) == earlier_children
