"""Hierarchical models of natural image statistics, measured against V1.

`__init__.pyi` lists the public names. Each is imported on first use, so `import striate` loads no numerical library.
"""

from typing import Any

import lazy_loader

from striate.models.registry import MODELS, get_model_class

_load_stub_attribute, _, _stub_names = lazy_loader.attach_stub(__name__, __file__)
# A model in the registry is public even before the stub lists it.
_registry_names = {class_path.rpartition(".")[2]: name for name, class_path in MODELS.items()}

__all__ = sorted({*_stub_names, *_registry_names})


def __getattr__(name: str) -> Any:
    if name in _registry_names:
        return get_model_class(_registry_names[name])
    if name not in _stub_names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load_stub_attribute(name)


def __dir__() -> list[str]:
    return list(__all__)
