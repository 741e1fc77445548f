"""The result of a search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flowdro.base.errors import InputError, unknown
from flowdro.privacy.pareto.dominance import hypervolume, non_dominated
from flowdro.privacy.pareto.objectives import Objective, on_axes
from flowdro.privacy.pareto.space import Array
from flowdro.privacy.pareto.trials import Trial

COLUMNS = ("trial", "seconds", "status", "on_front", "note")


@dataclass(frozen=True, repr=False)
class Front:
    """Every trial of a search, and the Pareto front among them.

    A noisy error is lowest where it was lucky, so measure a setting afresh before you quote it.
    """

    history: Sequence[Trial]
    objectives: Sequence[Objective]

    @property
    def points(self) -> list[Trial]:
        """The trials, each after the points of its curve."""
        return [point for trial in self.history for point in trial.points]

    @property
    def optimal(self) -> list[Trial]:
        """The points that no other beats, in rising order of the first objective."""
        kept = [t for t, on in zip(self._usable, non_dominated(self._values), strict=True) if on]
        return sorted(kept, key=lambda trial: trial.values[self.objectives[0].name])

    @property
    def trials(self) -> pd.DataFrame:
        """One row a point: its trial's number, settings, objectives, time, status, `on_front`."""
        on_front = {(trial.number, str(trial.settings)) for trial in self.optimal}
        return pd.DataFrame(
            {
                "trial": trial.number,
                **trial.settings,
                **{o.name: trial.values.get(o.name, np.nan) for o in self.objectives},
                "seconds": trial.values.get("seconds", trial.seconds),
                "status": trial.status,
                "on_front": (trial.number, str(trial.settings)) in on_front,
                "note": trial.note,
            }
            for trial in self.points
        )

    def best(self, **limits: float) -> Trial | None:
        """The best trial within limits such as `epsilon=1.0`, or None if no trial keeps them.

        Best is least in the first objective that has no limit.
        """
        names = [objective.name for objective in self.objectives]
        for name in limits.keys() - set(names):
            raise unknown("objective", name, names)
        order = sorted(names, key=lambda name: name in limits)
        within = [t for t in self._usable if all(t.values[k] <= v for k, v in limits.items())]
        return min(within, key=lambda t: [t.values[name] for name in order], default=None)

    def hypervolume(self, reference: Sequence[float] | None = None, *, log: bool = False) -> float:
        """The volume between the front and `reference`, by default that of the objectives.

        With `log`, an objective with the `log` transform, such as ε, is measured in log₁₀.
        """
        if reference is None:
            reference = [objective.reference for objective in self.objectives]
        if len(reference) != len(self.objectives):
            raise InputError(
                f"the reference needs {len(self.objectives)} numbers: one an objective."
            )
        points = np.vstack([self._values, reference])
        if log:
            points = on_axes(self.objectives, points)
        return hypervolume(points[:-1], points[-1])

    def __repr__(self) -> str:
        return f"Front({len(self.optimal)} optimal of {len(self.history)} trials)"

    @property
    def _usable(self) -> list[Trial]:
        return [point for point in self.points if point.status == "ok"]

    @property
    def _values(self) -> Array:
        return values_of(self._usable, self.objectives)


def values_of(trials: Sequence[Trial], objectives: Sequence[Objective]) -> Array:
    """The objectives of finished trials, shape (trials, objectives)."""
    rows = [[trial.values[objective.name] for objective in objectives] for trial in trials]
    return np.array(rows, dtype=float).reshape(len(trials), len(objectives))
