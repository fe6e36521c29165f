"""The estimators, and the classes that a new model is built from.

`__init__.pyi` lists the public names. Each is imported on first use, so the registry loads without NumPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
