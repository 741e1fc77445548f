"""What the searches with surrogates share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from botorch.exceptions import BotorchError, ModelFittingError

from flowdro.privacy.pareto.dominance import non_dominated
from flowdro.privacy.pareto.front import values_of
from flowdro.privacy.pareto.objectives import on_axes
from flowdro.privacy.pareto.searches.base import Search
from flowdro.privacy.pareto.space import Array
from flowdro.privacy.pareto.surrogate import Surrogate
from flowdro.privacy.pareto.trials import ProposalError


@dataclass(frozen=True)
class Evidence:
    """What the trials so far have shown.

    Attributes:
        points: The trials that have ended, shape (n, d).
        values: Their objectives. A failed trial has the worst seen, so the search avoids it.
        usable: Which of them did not fail.
        pending: The trials that are still running, shape (p, d).
    """

    points: Array
    values: Array
    usable: np.ndarray
    pending: Array

    @property
    def optimal(self) -> Array:
        """The points on the front."""
        return self.points[self.usable][non_dominated(self.values[self.usable])]


class BayesianSearch(Search):
    """Starts with `initial` trials that need no model, and then lets surrogates choose."""

    initial: ClassVar[int]

    def propose(self, rng: np.random.Generator) -> Array:
        count = len(self.trials("ok", "failed", "pending"))
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(rng.integers(1 << 32)))
                if count < self.initial or len(self.trials("ok")) < 2:
                    return self.explore(count, rng)
                return self.exploit(self._evidence(), rng)
        except (BotorchError, ModelFittingError, RuntimeError, ValueError) as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise ProposalError(f"the surrogate failed ({reason})") from error

    def explore(self, count: int, rng: np.random.Generator) -> Array:
        """Candidates for the trial that follows the first `count`, with no model to go by."""
        return rng.random((1, len(self.space)))

    @abstractmethod
    def exploit(self, evidence: Evidence, rng: np.random.Generator) -> Array:
        """Candidates, best first."""

    def surrogates(self, evidence: Evidence) -> list[Surrogate]:
        """One GP for each objective, on its latent scale."""
        features = self.space.features(evidence.points)
        columns = zip(self.objectives, evidence.values.T, strict=True)
        return [Surrogate(features, objective.to_latent(column)) for objective, column in columns]

    @property
    def reference(self) -> Array:
        """The anti-ideal point, on the axes along which hypervolume is measured."""
        return on_axes(self.objectives, np.array([o.reference for o in self.objectives], float))

    def _evidence(self) -> Evidence:
        ended, pending = self.trials("ok", "failed"), self.trials("pending")
        usable = np.array([trial.status == "ok" for trial in ended])
        found = values_of(self.trials("ok"), self.objectives)
        values = np.tile(found.max(axis=0), (len(ended), 1))
        values[usable] = found
        points = self.space.points([trial.settings for trial in ended + pending])
        return Evidence(points[: len(ended)], values, usable, points[len(ended) :])
