"""Learn the worst distribution within a Wasserstein-2 radius of your data."""

import importlib
from typing import TYPE_CHECKING, Any

from flowdro.base.errors import InputError, RunError

if TYPE_CHECKING:
    pass

__all__ = ["InputError", "RunError"]

# Importing torch and Lightning takes seconds, so each name is loaded on first use.
_HOMES: dict[str, str] = {}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flowdro' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
