"""The examples in the package's docstrings. Select a module with, for example, `-k striate.io`."""

import doctest
import importlib
from pathlib import Path

import pytest
from support import skip_if_torch_is_missing

import striate

PACKAGE_DIRECTORY = Path(striate.__file__).parent
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


class ExampleRunner(doctest.DocTestRunner):
    def report_unexpected_exception(self, out, test, example, exc_info):
        skip_if_torch_is_missing(exc_info[1])
        super().report_unexpected_exception(out, test, example, exc_info)


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_give_their_output(module_name, tmp_path_factory, monkeypatch):
    runner = ExampleRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    # Empty globals make each example import what it uses, as a reader who copies it must.
    for example in doctest.DocTestFinder().find(importlib.import_module(module_name), globs={}):
        if example.examples:
            monkeypatch.chdir(tmp_path_factory.mktemp("doctest"))
            runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0, "See the captured standard output."
