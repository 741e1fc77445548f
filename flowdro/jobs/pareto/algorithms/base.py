"""What a search needs to know of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.random import Generator

from flowdro.jobs.pareto.checkpoint import UNSAVED, TrialCheckpoint
from flowdro.privacy.pareto.space import Array, Axis, Settings
from flowdro.privacy.pareto.terms import FORMAL, Terms

Split = Literal["val", "test"]


@dataclass(kw_only=True)
class TunedAlgorithm(ABC):
    """An algorithm on its data, with a cost that its settings decide and an error to measure.

    Attributes:
        axes: The axes to search where the config gives none.
        error_name: What its error measures.
        searched_on: What a trial's error is measured on, in a phrase.
        reported_on: What the front is measured on again.
        hardware: The name of the device that it runs on.
        warnings: What the user must hear before the first trial.
        caveats: What ε does not cover. These may be published.
        notes: What reading the data changed or left out. These depend on private rows.
        glossary: What its baselines mean, by name.
        preprocessing: All that turns a record into the model's input, as JSON values.
        terms: What its cost and its error are called.
        greatest_cost: The largest cost of interest, if that is not the config's largest ε.
        length: The setting along which one run passes through shorter ones, for `curve`.
    """

    axes: dict[str, Axis] = field(default_factory=dict)
    error_name: str = "error"
    searched_on: str = "the search's own runs"
    reported_on: str = "new runs"
    hardware: str = "cpu"
    warnings: Sequence[str] = ()
    caveats: Sequence[str] = ()
    notes: Sequence[str] = ()
    glossary: dict[str, str] = field(default_factory=dict)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    terms: Terms = FORMAL
    greatest_cost: float | None = None
    length: str | None = None

    @abstractmethod
    def cost(self, settings: Settings) -> float:
        """The cost of one run: its ε, if the algorithm is differentially private."""

    @abstractmethod
    def errors(
        self,
        settings: Settings,
        replications: int,
        split: Split,
        rng: Generator,
        checkpoint: TrialCheckpoint = UNSAVED,
    ) -> Array:
        """The errors of independent runs, shape (inputs, replications)."""

    def curve(
        self,
        settings: Settings,
        lengths: Sequence[int],
        replications: int,
        split: Split,
        rng: Generator,
        checkpoint: TrialCheckpoint = UNSAVED,
    ) -> list[Array]:
        """`errors` at each of these shorter `lengths` of the same runs, and then at their end."""
        return [self.errors(settings, replications, split, rng, checkpoint)]

    def path_length(self, settings: Settings) -> float:
        """How far a run with a `length` can move its weights, in any unit."""
        return 1.0

    @abstractmethod
    def guarantee(self) -> str:
        """What the cost means here, in a phrase."""

    def check(self, settings: Settings) -> None:
        """Refuse settings with which the algorithm cannot run."""
        self.cost(settings)

    def total_epsilon(self, runs: Sequence[tuple[Settings, int]]) -> float:
        """ε of all these settings together, each run so many times: by default the plain sum."""
        return sum(count * self.cost(settings) for settings, count in runs)

    def baselines(
        self, settings: Settings, rng: Generator, checkpoint: TrialCheckpoint = UNSAVED
    ) -> dict[str, float]:
        """Test errors to set beside the front, by name. `settings` are the best that were found."""
        return {}
