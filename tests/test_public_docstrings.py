"""Every public name has the required docstring sections and an entry in the API pages."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest

import striate

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
SUBPACKAGES = ("figures", "models")


def collect_public_objects():
    """Map each public function and class to its shortest dotted name."""
    names = {}
    for module in (striate, *(getattr(striate, name) for name in SUBPACKAGES)):
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            if inspect.isclass(value) or inspect.isfunction(value):
                names.setdefault(value, f"{module.__name__}.{name}")
    return names


def collect_public_methods():
    """Map each public method that striate defines on a class of its top-level namespace to its name."""
    methods = {}
    for cls, class_name in PUBLIC_OBJECTS.items():
        if inspect.isclass(cls) and class_name.count(".") == 1:
            for name, member in inspect.getmembers(cls, inspect.isroutine):
                function = inspect.unwrap(getattr(member, "__func__", member))
                is_method = not name.startswith("_") and not isinstance(member, cached_property)
                if is_method and (getattr(function, "__module__", None) or "").startswith("striate"):
                    methods.setdefault(function, function.__qualname__)
    return methods


PUBLIC_OBJECTS = collect_public_objects()
PUBLIC_METHODS = collect_public_methods()


def parse_sections(docstring):
    parts = re.split(r"^(\w[\w ]*)\n-{3,}$", docstring, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def find_docstring_faults(value, requires_example):
    docstring = inspect.getdoc(value) or ""
    sections = parse_sections(docstring)
    faults = [] if docstring else ["no docstring"]
    if re.search(r"\bAs in\b", docstring):
        faults.append('refers to another docstring with "As in"')
    if inspect.isclass(value) and issubclass(value, Exception):
        return faults
    signature = inspect.signature(value)
    # A record lists its fields under Attributes.
    described = sections.get("Parameters", "") + sections.get("Attributes", "") * inspect.isclass(value)
    described_names = re.findall(r"\w+", " ".join(re.findall(r"^[^\s:][^:\n]*", described, re.MULTILINE)))
    faults += [
        f"{name} is not described" for name in signature.parameters if name not in ("self", "cls", *described_names)
    ]
    if inspect.isclass(value):
        if hasattr(value, "fit") and "Attributes" not in sections:
            faults.append("no Attributes section")
    elif signature.return_annotation not in (None, "None") and not {"Returns", "Yields"} & set(sections):
        faults.append("no Returns section")
    if requires_example and ">>> " not in sections.get("Examples", ""):
        faults.append("no example")
    return faults


def test_incomplete_docstring_is_detected():
    def add_numbers(first, second) -> int:
        """As in `sum`.

        Parameters
        ----------
        first : int
            Added to second.
        """

    assert find_docstring_faults(add_numbers, requires_example=True) == [
        'refers to another docstring with "As in"',
        "second is not described",
        "no Returns section",
        "no example",
    ]


@pytest.mark.parametrize("value", PUBLIC_OBJECTS, ids=PUBLIC_OBJECTS.get)
def test_function_or_class_has_required_sections(value):
    assert find_docstring_faults(value, requires_example=True) == []


@pytest.mark.parametrize("method", PUBLIC_METHODS, ids=PUBLIC_METHODS.get)
def test_method_has_required_sections(method):
    assert find_docstring_faults(method, requires_example=False) == []


def test_api_pages_list_every_public_name():
    index = (DOCS_DIRECTORY / "api.md").read_text(encoding="utf-8")
    reference = (DOCS_DIRECTORY / "reference.md").read_text(encoding="utf-8").splitlines()
    names = PUBLIC_OBJECTS.values()
    assert [name for name in names if f"`{name.rpartition('.')[2]}`" not in index] == []
    assert [name for name in names if f"::: {name}" not in reference] == []
