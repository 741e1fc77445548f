"""Learn the worst distribution within a Wasserstein-2 radius of your data."""

import importlib
from typing import TYPE_CHECKING, Any

from flowdro.base.errors import InputError, RunError

if TYPE_CHECKING:
    from flowdro.api.accounting import epsilon, noise_multiplier
    from flowdro.api.attacks import evaluate, worst_case
    from flowdro.api.fronts import pareto_front, pareto_search
    from flowdro.api.private import private_fit
    from flowdro.api.robust import robust_fit
    from flowdro.api.worst import WorstCase, load
    from flowdro.pareto.front import Front
    from flowdro.pareto.objectives import Objective
    from flowdro.pareto.oracles import error_oracle
    from flowdro.pareto.space import Categorical, Integer, Real
    from flowdro.training.config import EncoderConfig, TrainerConfig
    from flowdro.transport.config import FlowConfig, RobustConfig

__all__ = [
    "Categorical",
    "EncoderConfig",
    "FlowConfig",
    "Front",
    "InputError",
    "Integer",
    "Objective",
    "Real",
    "RobustConfig",
    "RunError",
    "TrainerConfig",
    "WorstCase",
    "epsilon",
    "error_oracle",
    "evaluate",
    "load",
    "noise_multiplier",
    "pareto_front",
    "pareto_search",
    "private_fit",
    "robust_fit",
    "worst_case",
]

# Importing torch and Lightning takes seconds, so each name is loaded on first use.
_HOMES = {
    "Categorical": "flowdro.pareto.space",
    "EncoderConfig": "flowdro.training.config",
    "FlowConfig": "flowdro.transport.config",
    "Front": "flowdro.pareto.front",
    "Integer": "flowdro.pareto.space",
    "Objective": "flowdro.pareto.objectives",
    "Real": "flowdro.pareto.space",
    "RobustConfig": "flowdro.transport.config",
    "TrainerConfig": "flowdro.training.config",
    "WorstCase": "flowdro.api.worst",
    "epsilon": "flowdro.api.accounting",
    "error_oracle": "flowdro.pareto.oracles",
    "evaluate": "flowdro.api.attacks",
    "load": "flowdro.api.worst",
    "noise_multiplier": "flowdro.api.accounting",
    "pareto_front": "flowdro.api.fronts",
    "pareto_search": "flowdro.api.fronts",
    "private_fit": "flowdro.api.private",
    "robust_fit": "flowdro.api.robust",
    "worst_case": "flowdro.api.attacks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flowdro' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
