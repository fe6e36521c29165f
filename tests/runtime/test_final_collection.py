"""The settings of a process that the command line owns."""

import subprocess
import sys

import pytest

SCRIPT = """
import atexit, gc, sys
from striate.runtime.allocator import skip_final_collection
atexit.register(lambda: print(gc.get_freeze_count() > 1000))
skip_final_collection()
sys.modules[sys.argv[1]] = sys
"""


@pytest.mark.parametrize(("module_name", "expected"), [("scipy", "True"), ("torch", "False")])
def test_final_collection_is_skipped_unless_torch_is_loaded(module_name, expected):
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, module_name], text=True).strip() == expected
