"""The ask/tell interface that all searches share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flowdro.base.errors import InputError
from flowdro.privacy.pareto.front import COLUMNS, Front
from flowdro.privacy.pareto.objectives import Objective
from flowdro.privacy.pareto.space import Array, SearchSpace, Settings
from flowdro.privacy.pareto.trials import ProposalError, Trial, checked


@dataclass(frozen=True)
class SearchProblem:
    """What is searched.

    Attributes:
        space: The hyperparameters.
        objectives: What to minimise.
        known: The first objective as a function of the settings, if it needs no trial, like ε.
        length: The axis along which each trial also gives a `curve`, if there is one.
        path_length: How far such a trial can move its weights, in any unit.
    """

    space: SearchSpace
    objectives: Sequence[Objective]
    known: Callable[[Settings], float] | None = None
    length: str | None = None
    path_length: Callable[[Settings], float] = lambda settings: 1.0

    def __post_init__(self) -> None:
        if len(self.objectives) < 2:
            raise InputError("a Pareto front needs two or more objectives.")
        names = [*self.space.axes, *(o.name for o in self.objectives)]
        names += [c for c in COLUMNS if c != "seconds" or c not in names[len(self.space) :]]
        for name in names:
            if names.count(name) > 1:
                raise InputError(
                    f"two columns of the table of trials would be called {name!r}. "
                    "Rename that axis or objective."
                )


class Search(ABC):
    """Proposes trials with `ask`, and learns their results, in any order, from `tell`.

    A proposal depends only on the seed and the trials so far. To resume a search, tell a new one
    the saved trials.
    """

    def __init__(self, problem: SearchProblem, budget: int, seed: int = 0) -> None:
        for name, value, least in (("budget", budget, 1), ("seed", seed, 0)):
            if not isinstance(value, int | np.integer) or value < least:
                raise InputError(f"{name} is {value!r}; give a whole number of {least} or more.")
        self.problem, self.budget, self.seed = problem, budget, seed
        self.space, self.objectives = problem.space, problem.objectives
        self._trials: dict[int, Trial] = {}

    def ask(self) -> Trial | None:
        """A pending trial with new settings, or None once the budget or the space is used up."""
        if len(self._trials) >= min(self.budget, self.space.size):
            return None
        number = next(n for n in itertools.count() if n not in self._trials)
        rng = np.random.default_rng([self.seed, number])
        try:
            settings, note = self._first_new(self.propose(rng)), ""
        except ProposalError as error:
            settings, note = None, f"drawn at random, because {error}"
        while settings is None:
            settings = self._first_new(rng.random((64, len(self.space))))
        self._trials[number] = Trial(number, settings, note=note)
        return self._trials[number]

    def tell(self, trial: Trial) -> None:
        """Record a trial: one that has ended, or one that is pending elsewhere."""
        self._trials[trial.number] = checked(trial, self.objectives)

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.ask, None)

    @property
    def front(self) -> Front:
        """The trials that have ended."""
        return Front(self.trials("ok", "failed"), self.objectives)

    def trials(self, *statuses: str) -> list[Trial]:
        """The trials with these statuses, in order of their numbers."""
        return [t for _, t in sorted(self._trials.items()) if t.status in statuses]

    @abstractmethod
    def propose(self, rng: np.random.Generator) -> Array:
        """Candidate points, shape (n, d), best first. The first that is new becomes the trial."""

    def new(self, points: Array) -> Iterator[tuple[Array, Settings]]:
        """Those of `points` whose settings have not come up before, with the settings."""
        seen = [trial.settings for trial in self._trials.values()]
        for point in points:
            (settings,) = self.space.settings(point[None])
            if settings not in seen:
                seen.append(settings)
                yield point, settings

    def _first_new(self, points: Array) -> Settings | None:
        return next((settings for _, settings in self.new(points)), None)
