import os
import re

import numpy as np
import pytest

from striate import _validation
from striate._memory import get_memory_limit
from striate.exceptions import InvalidInputError


@pytest.mark.parametrize(
    ("check", "arguments", "expected"),
    [
        ("check_count", ("n_steps", 0), "n_steps must be an integer >= 1, got 0."),
        ("check_count", ("n", np.int64(1), 2), "n must be an integer >= 2, got 1."),
        ("check_count", ("n", 2.0), "n must be an integer >= 1, got 2.0."),
        ("check_count", ("n", True), "n must be an integer >= 1, got True."),
        ("check_positive", ("tol", 0), "tol must be a finite number > 0, got 0."),
        ("check_positive", ("sigma", np.nan, True), "sigma must be a finite number >= 0, got nan."),
        ("check_choice", ("rule", "c", ("a", "b")), "rule must be one of 'a', 'b', got 'c'."),
        ("check_choice", ("rule", np.arange(2), ("a",)), "rule must be one of 'a', got array([0, 1])."),
        ("check_real", ("X", [1j]), "X must contain real numbers, got dtype complex128."),
        ("check_real", ("X", [[1], [1, 2]]), "X must be a rectangular array"),
        ("check_finite", ("X", [1, np.inf, np.nan]), "got NaN or infinity in 2 of 3 elements."),
        ("check_patch_stack", ("X", np.ones((2, 3, 3)), 4), "X must have shape (n, 4, 4), got shape (2, 3, 3)."),
        ("import_extra", ("striate.absent", "torch", "a device"), "install striate with its [torch] extra."),
        ("resolve_seed", (-1,), "random_state must be an integer >= 0, got -1."),
    ],
)
def test_error_names_parameter_constraint_and_value(check, arguments, expected):
    with pytest.raises(InvalidInputError, match=re.escape(expected)):
        getattr(_validation, check)(*arguments)


def test_check_memory_applies_the_limit(monkeypatch):
    monkeypatch.setattr(_validation, "get_memory_limit", lambda: 5e8)
    _validation.check_memory("10 patches", 4e8, "reduce n")
    with pytest.raises(InvalidInputError, match=r"10 patches requires 0\.6 GB of memory, but the limit is 0\.5 GB"):
        _validation.check_memory("10 patches", 6e8, "reduce n")


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="requires sysconf")
@pytest.mark.parametrize(
    ("membership", "limit_files", "expected"),
    [
        pytest.param("0::/", {"memory.max": "1000"}, 1000, id="v2-container"),
        pytest.param("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "max"}, 2000, id="v2-ancestor"),
        pytest.param("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "3000"}, 3000, id="v1-container"),
        pytest.param("4:memory:/job", {"memory/job/memory.limit_in_bytes": "4000"}, 4000, id="v1-job"),
        pytest.param("0::/job", {"job/memory.max": "max", "other/memory.max": "1"}, None, id="unlimited"),
        pytest.param("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63)}, None, id="above-physical"),
    ],
)
def test_memory_limit_honours_cgroups(membership, limit_files, expected, tmp_path):
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in limit_files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    physical_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert get_memory_limit(tmp_path) == (expected or physical_memory)
