"""A config made ready to run. Any process can build one, and evaluate any trial with it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.random import Generator

from flowdro.base.errors import InputError
from flowdro.jobs.pareto.algorithms.base import Split
from flowdro.jobs.pareto.algorithms.registry import ALGORITHMS
from flowdro.jobs.pareto.checkpoint import UNSAVED, TrialCheckpoint
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.trial_store import BASELINES, FRESH, TRIAL
from flowdro.privacy.dp.noise import secret_generator
from flowdro.privacy.pareto.axes import corners
from flowdro.privacy.pareto.front import COLUMNS
from flowdro.privacy.pareto.objectives import Objective
from flowdro.privacy.pareto.oracles import summarise
from flowdro.privacy.pareto.searches.base import Search, SearchProblem
from flowdro.privacy.pareto.searches.registry import search_class
from flowdro.privacy.pareto.space import Array, Real, SearchSpace, Settings
from flowdro.privacy.pareto.trials import Trial, failure_note, joined, run_trial

# The columns of results.csv beyond those of `Front.trials` and the fresh error.
MORE_COLUMNS = ("fresh_sd", "hypervolume", "metric", "guarantee")

# A trial that has ended this many processes, by their memory or their GPU, has itself failed.
MOST_FAULTS = 3
_FAULTY = f"the GPU failed in each of {MOST_FAULTS} attempts"

# Each use of a trial's number draws from a random stream of its own.
_STREAMS = {TRIAL: 1, FRESH: 2, BASELINES: 3}


class Study:
    """The algorithm of a config, checked at the ends of all its axes.

    Attributes:
        algorithm: What is tuned.
        fixed: The settings that have one value, and are not searched.
        problem: The other axes, and the objectives.
    """

    def __init__(self, config: ParetoConfig) -> None:
        self.config, self.algorithm = config, ALGORITHMS[config.algorithm](config)
        self.terms = terms = self.algorithm.terms
        axes = self.algorithm.axes | config.space.axes()
        for name in axes.keys() & {*COLUMNS, *MORE_COLUMNS, terms.cost, terms.error, terms.fresh}:
            raise InputError(f"the results have a column {name!r} already. Rename that axis.")
        for settings in corners(axes):
            self.algorithm.check(settings)
        self.fixed = next(corners({n: axis for n, axis in axes.items() if axis.size == 1}), {})
        greatest = self.algorithm.greatest_cost or config.privacy.max_epsilon
        objectives = [Objective(terms.cost, greatest, "log"), Objective(terms.error, 1.0, "logit")]
        if config.max_seconds is not None:
            objectives.append(Objective("seconds", config.max_seconds, "log", floor=1e-4))
        space = SearchSpace({name: axis for name, axis in axes.items() if name not in self.fixed})
        self.problem = SearchProblem(space, objectives, self._cost, self._length(space), self._path)

    def search(self, saved: Sequence[Trial] = ()) -> Search:
        """The config's search, told of the `saved` trials."""
        budget = max(self.config.budget, len(saved))
        kind = search_class(self.config.search, curves=self.problem.length is not None)
        search = kind(self.problem, budget, self.config.seed)
        for trial in saved:
            search.tell(trial)
        return search

    def settings(self, trial: Trial) -> Settings:
        """The searched and the fixed settings of a trial."""
        return trial.settings | self.fixed

    def evaluate(self, trial: Trial, checkpoint: TrialCheckpoint = UNSAVED) -> Trial:
        """Run a pending trial on the validation data. Its seconds are those of all its attempts."""
        if checkpoint.faults >= MOST_FAULTS:
            return trial.failed(_FAULTY)

        curve: list[dict[str, Any]] = []

        def error(_: Settings) -> float:
            runs, rng = self.config.error.replications, self._rng(trial, TRIAL)
            *earlier, last = self._errors(trial, runs, "val", rng, checkpoint)
            for length, errors in zip(self._lengths(trial), earlier, strict=True):
                shorter = {str(self.problem.length): length}
                values = {self.terms.cost: self._cost(trial.settings | shorter)}
                values[self.terms.error] = self._summary(errors)
                curve.append({"settings": shorter, "values": values})
            return self._summary(last)

        def oracle(settings: Settings) -> dict[str, float]:
            found = joined(self._cost, error, self.problem.objectives)(settings)
            return {**found, "seconds": found["seconds"] + checkpoint.earlier_seconds}

        ended = run_trial(trial, oracle, self.problem.objectives)
        curve = curve if ended.status == "ok" else []
        return replace(ended, seconds=ended.seconds + checkpoint.earlier_seconds, curve=curve)

    def remeasure(self, trial: Trial, checkpoint: TrialCheckpoint = UNSAVED) -> dict[str, Any]:
        """The `error` and `sd` of new runs on the test data, or a `note` on why there are none.

        Those of its earlier points are under `curve`, by their length.
        """
        if checkpoint.faults >= MOST_FAULTS:
            return {"note": _FAULTY}
        runs, rng = self.config.error.fresh_replications, self._rng(trial, FRESH)
        try:
            curve = self._errors(trial, runs, "test", rng, checkpoint)
        except Exception as error:
            return {"note": failure_note(error)}
        if not all(((errors >= 0) & (errors <= 1)).all() for errors in curve):
            return {"note": "a run gave an error that is not in [0, 1]"}
        *earlier, last = ({"error": self._summary(e), "sd": float(e.std(ddof=1))} for e in curve)
        by_length = dict(zip(map(str, self._lengths(trial)), earlier, strict=True))
        return last | {"curve": by_length} if by_length else last

    def remeasured(self, point: Trial, fresh: Mapping[str, Any]) -> Mapping[str, Any]:
        """That part of what `remeasure` gave for a trial which concerns one of its points."""
        length = point.settings.get(self.problem.length or "")
        return fresh.get("curve", {}).get(str(length), fresh)

    def measure(self, kind: str, trial: Trial, progress: Path) -> Any:
        """What the store keeps of this `kind` for the trial, resumed from the folder `progress`."""
        with TrialCheckpoint(progress, self.config.has_secret_noise) as checkpoint:
            if kind == TRIAL:
                return asdict(self.evaluate(trial, checkpoint))
            if kind == BASELINES:
                rng = self._rng(trial, kind)
                return self.algorithm.baselines(self.settings(trial), rng, checkpoint)
            return self.remeasure(trial, checkpoint) if kind == FRESH else self.algorithm.hardware

    def runs(
        self, trials: Sequence[Trial], remeasured: Collection[int]
    ) -> list[tuple[Settings, int]]:
        """How often each trial's settings have run on the private data. A failed trial counts."""
        first, again = self.config.error.replications, self.config.error.fresh_replications
        return [(self.settings(t), first + again * (t.number in remeasured)) for t in trials]

    def _length(self, space: SearchSpace) -> str | None:
        """The axis along which every step is a point, where the search is one that reads them."""
        config, name = self.config, self.algorithm.length
        wanted = config.every_epoch and config.search == "exact" and config.max_seconds is None
        return name if wanted and isinstance(space.axes.get(name or ""), Real) else None

    def _lengths(self, trial: Trial) -> range:
        if (name := self.problem.length) is None:
            return range(0)
        least = cast(Real, self.problem.space.axes[name]).low
        return range(math.ceil(least), math.ceil(trial.settings[name]))

    def _errors(
        self, trial: Trial, runs: int, split: Split, rng: Generator, checkpoint: TrialCheckpoint
    ) -> list[Array]:
        settings, lengths = self.settings(trial), self._lengths(trial)
        return self.algorithm.curve(settings, lengths, runs, split, rng, checkpoint)

    def _cost(self, searched: Settings) -> float:
        return self.algorithm.cost(searched | self.fixed)

    def _path(self, searched: Settings) -> float:
        return self.algorithm.path_length(searched | self.fixed)

    def _summary(self, errors: Array) -> float:
        return summarise(errors, self.config.error.over_runs, self.config.error.over_inputs)

    def _rng(self, trial: Trial, use: str) -> Generator:
        if self.config.has_secret_noise:
            return secret_generator()
        return np.random.default_rng([self.config.seed, trial.number, _STREAMS[use]])
