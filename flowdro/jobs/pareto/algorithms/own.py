"""An algorithm of which only the user's privacy and error oracles are known."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from flowdro.base.errors import InputError
from flowdro.base.imports import resolve
from flowdro.jobs.pareto.algorithms.base import Split, TunedAlgorithm
from flowdro.jobs.pareto.checkpoint import UNSAVED, TrialCheckpoint
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.privacy.pareto.space import Array, Settings


class UserAlgorithm(TunedAlgorithm):
    """`privacy` gives ε of one run, and `error` makes one run with randomness of its own."""

    def __init__(self, config: ParetoConfig) -> None:
        super().__init__()
        self.privacy = function(config.privacy.oracle or "")
        self.error = function(config.error.oracle or "")
        self.caveats = [
            "flowdro cannot check your privacy oracle. The cost of the search is the plain sum of "
            "its ε, and any δ adds up likewise.",
            "The front is measured again by the same error oracle, so on the same data, and with "
            "fresh noise only if the oracle draws it.",
        ]

    def check(self, settings: Settings) -> None:
        """Nothing can be known beforehand. Settings that the oracles refuse give failed trials."""

    def cost(self, settings: Settings) -> float:
        return float(self.privacy(dict(settings)))

    def errors(
        self,
        settings: Settings,
        replications: int,
        split: Split,
        rng: Generator,
        checkpoint: TrialCheckpoint = UNSAVED,
    ) -> Array:
        def run() -> float:
            return float(self.error(dict(settings)))

        return np.array([[checkpoint.once(f"run {i}", run) for i in range(replications)]])

    def total_epsilon(self, runs: Sequence[tuple[Settings, int]]) -> float:
        try:
            return super().total_epsilon(runs)
        except Exception:
            return math.inf

    def guarantee(self) -> str:
        return "as your privacy oracle states it"


def function(spec: str) -> Callable[..., Any]:
    """The user's function that `spec` names."""
    if not callable(found := resolve(spec)):
        raise InputError(f"{spec} is a {type(found).__name__}; name a function.")
    return found
