"""Learn the worst distribution within a Wasserstein-2 radius of your data."""

import importlib
from typing import TYPE_CHECKING, Any

from flowdro.base.errors import InputError, RunError

if TYPE_CHECKING:
    from flowdro.api.attacks import evaluate, worst_case
    from flowdro.api.worst import WorstCase, load
    from flowdro.training.config import EncoderConfig, TrainerConfig
    from flowdro.transport.config import FlowConfig

__all__ = [
    "EncoderConfig",
    "FlowConfig",
    "InputError",
    "RunError",
    "TrainerConfig",
    "WorstCase",
    "evaluate",
    "load",
    "worst_case",
]

# Importing torch and Lightning takes seconds, so each name is loaded on first use.
_HOMES = {
    "EncoderConfig": "flowdro.training.config",
    "FlowConfig": "flowdro.transport.config",
    "TrainerConfig": "flowdro.training.config",
    "WorstCase": "flowdro.api.worst",
    "evaluate": "flowdro.api.attacks",
    "load": "flowdro.api.worst",
    "worst_case": "flowdro.api.attacks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flowdro' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
