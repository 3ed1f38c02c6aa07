"""Assay: how good a vision model is, and how fast it breaks.

Names load on first use, so importing the package loads neither torch nor pandas.
"""

import importlib
from typing import TYPE_CHECKING, Any

from assay.version import __version__

if TYPE_CHECKING:
    from assay.core.errors import InputError
    from assay.data.options import Data
    from assay.engine import Engine
    from assay.models.options import Model
    from assay.results.result import Result, load
    from assay.runner.catalogue import register

_HOMES = {
    "Data": "data.options",
    "Engine": "engine",
    "InputError": "core.errors",
    "Model": "models.options",
    "Result": "results.result",
    "load": "results.result",
    "register": "runner.catalogue",
}
__all__ = ["Data", "Engine", "InputError", "Model", "Result", "__version__", "load", "register"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'assay' has no attribute {name!r}")
    return getattr(importlib.import_module(f"assay.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
