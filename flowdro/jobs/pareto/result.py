"""What a search found, once its front has been measured again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from flowdro.base.progress import ProgressListener
from flowdro.jobs.pareto.executor import SerialExecutor
from flowdro.jobs.pareto.study import Study
from flowdro.jobs.pareto.trial_store import BASELINES, DEVICE, FRESH
from flowdro.privacy.pareto.front import Front
from flowdro.privacy.pareto.terms import FORMAL
from flowdro.privacy.pareto.trials import Trial


@dataclass(frozen=True)
class SearchResult:
    """Everything is chosen on the search's own errors, so that the fresh ones favour nothing.

    Attributes:
        front: The trials.
        picks: The best trial within each level of cost, or None where no trial kept to it.
        fresh: What `Study.remeasure` gave, by trial number.
        baselines: The errors to set beside the front, by name.
        runs: How many private runs the search made, re-measurements included.
        total_epsilon: The cost of all those together, or None if there is no finite bound.
        device: What the trials ran on.
    """

    study: Study
    front: Front
    picks: dict[float, Trial | None]
    fresh: dict[int, dict[str, Any]]
    baselines: dict[str, float]
    runs: int
    total_epsilon: float | None
    device: str

    @property
    def fresh_front(self) -> Front:
        """The front's trials, with their fresh errors in place of the search's."""
        error = self.study.terms.error
        trials = [
            replace(point, values=point.values | {error: fresh["error"]})
            for point in self.front.points
            if "error" in (fresh := self._fresh(point))
        ]
        return Front(trials, self.front.objectives)

    def levels(self) -> list[dict[str, Any]]:
        """A record for each level of cost. One that was not reached holds only its `limit`."""
        return [{"limit": limit} | self._described(trial) for limit, trial in self.picks.items()]

    def table(self) -> pd.DataFrame:
        """One row a point: the contents of results.csv."""
        history, table = self.front.history, self.front.trials
        for name, value in reversed(self.study.fixed.items()):
            table.insert(1 + len(self.study.problem.space), name, [value] * len(table))
        fresh = [*map(self._fresh, self.front.points)]
        prefixes = (Front(history[: n + 1], self.front.objectives) for n in range(len(history)))
        volumes = {f.history[-1].number: f.hypervolume(log=True) for f in prefixes}
        return table.assign(
            **{self.study.terms.fresh: [found.get("error", math.nan) for found in fresh]},
            fresh_sd=[found.get("sd", math.nan) for found in fresh],
            hypervolume=table["trial"].map(volumes),
            metric=self.study.algorithm.error_name,
            guarantee=self.study.algorithm.guarantee(),
        )

    def _fresh(self, point: Trial) -> Mapping[str, Any]:
        """A point's fresh error. Of a training's epochs, only those on the front have one."""
        fresh = self.fresh.get(point.number, {})
        is_chosen = "curve" not in fresh or (point.number, str(point.settings)) in self._chosen
        return self.study.remeasured(point, fresh) if is_chosen else {}

    @cached_property
    def _chosen(self) -> set[tuple[int, str]]:
        return {(point.number, str(point.settings)) for point in self.front.optimal}

    def _described(self, trial: Trial | None) -> dict[str, Any]:
        if trial is None:
            return {}
        fresh, terms = self._fresh(trial), self.study.terms
        return {
            "trial": trial.number,
            terms.cost: trial.values[terms.cost],
            terms.fresh: fresh.get("error"),
            "fresh_sd": fresh.get("sd"),
            "settings": self.study.settings(trial),
        }


def remeasure_front(
    front: Front, executor: SerialExecutor, listener: ProgressListener
) -> SearchResult:
    """Make whichever measurements the store still lacks."""
    study, (cost, error, *_) = executor.study, front.objectives
    levels = sorted(set(study.config.privacy.levels))
    picks = {limit: front.best(**{cost.name: limit}) for limit in levels}
    points = [point for point in front.optimal if point.values[cost.name] <= cost.reference]
    trials = {trial.number: trial for trial in front.history}
    wanted = {p.number: trials[p.number] for p in [*points, *picks.values()] if p is not None}

    def measured(stage: str, kind: str, trials: list[Trial]) -> list[Any]:
        listener.begin(stage, len(trials))
        for trial in trials:
            executor.offer(kind, trial)
        for count, trial in enumerate(trials, 1):
            executor.ended(kind, [trial])
            listener.advance(stage, count)
        listener.end(stage)
        return [executor.store.read(kind, trial.number) for trial in trials]

    found = measured("measuring the front", FRESH, [*wanted.values()])
    fresh = dict(zip(wanted, found, strict=True))
    least_error = trials[min(front.optimal, key=lambda point: point.values[error.name]).number]
    (baselines,) = measured("baselines", BASELINES, [least_error])
    executor.offer(DEVICE, least_error)
    executor.ended(DEVICE, [least_error])
    device = executor.store.read(DEVICE, least_error.number)

    # An extended search has also measured trials that have since left the front.
    runs = study.runs(front.history, executor.store.numbers(FRESH))
    total = study.algorithm.total_epsilon(runs) if study.terms is FORMAL else math.inf
    count = sum(count for _, count in runs)
    return SearchResult(
        study, front, picks, fresh, baselines, count, total if total < math.inf else None, device
    )
