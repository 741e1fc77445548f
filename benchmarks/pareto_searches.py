"""Which search finds the best privacy-error front in the fewest trainings?

    OMP_NUM_THREADS=1 python benchmarks/pareto_searches.py adult-svm --keep runs/searches

Every search gets the same axes and aims at hypervolume on log ε. The front that it observed on
validation data after 16 or 64 trials is measured again with fresh noise on test data, and the
hypervolume of those errors is its score. `exact-ends` is `exact` without the earlier epochs. With
`--keep`, an interrupted run goes on where it stopped.
"""

import tempfile
import time
import warnings
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import torch
from harness import hardware, kept, parser_for, verdict

from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.study import Study
from flowdro.privacy.pareto.front import Front
from flowdro.privacy.pareto.objectives import on_axes
from flowdro.privacy.pareto.searches.base import Search
from flowdro.privacy.pareto.space import Array, Integer
from flowdro.settings.parsing import build_config, read_config

BUDGETS = {"exact": 16, "exact-ends": 16, "hvpoi": 64, "optuna": 64}
_ONE_RUN = {"error.replications": 1, "error.fresh_replications": 2}
_SMALL_MNIST = {
    "max_samples": 5000,
    "space.hidden": 32,
    "space.epochs": {"low": 1, "high": 32, "integer": True, "log": True},
    "space.lot_size": {"low": 64, "high": 2000, "log": True},
}
# Each task's preset and overrides. The search was designed on other seeds of these tasks.
TASKS = {
    "adult-logreg": ("adult-logreg", _ONE_RUN),
    "adult-svm": ("adult-svm", _ONE_RUN),
    "mnist": ("mnist-mlp2", _ONE_RUN | _SMALL_MNIST),
    "svt": ("svt", {"error.replications": 50, "error.fresh_replications": 2000}),
}


class OptunaSearch(Search):
    """Optuna's GPSampler with its defaults, told log₁₀ ε and the error.

    It takes no reference point, so ε is capped at the reference to aim it at the same box.
    """

    def propose(self, rng: np.random.Generator) -> Array:
        kinds = optuna.distributions
        axes = {
            name: (kinds.IntDistribution if isinstance(axis, Integer) else kinds.FloatDistribution)(
                axis.low, axis.high, log=axis.log
            )
            for name, axis in self.space.axes.items()
        }
        sampler = optuna.samplers.GPSampler(seed=int(rng.integers(1 << 32)))
        study = optuna.create_study(directions=["minimize"] * 2, sampler=sampler)
        reference = np.array([objective.reference for objective in self.objectives])
        for trial in self.trials("ok"):
            values = np.minimum([trial.values[o.name] for o in self.objectives], reference)
            values = on_axes(self.objectives, values).tolist()
            study.add_trial(
                optuna.trial.create_trial(params=trial.settings, distributions=axes, values=values)
            )
        return self.space.points([study.ask(axes).params])


def score(study: Study, name: str, seed: int, budget: int) -> list[dict[str, float]]:
    """After 16 trials and after all: the fresh hypervolume, and the processor seconds so far."""
    study.config.seed, study.config.budget = seed, budget
    search = OptunaSearch(study.problem, budget, seed) if name == "optuna" else study.search()
    started, seconds = time.process_time(), []
    for trial in search:
        search.tell(study.evaluate(trial))
        seconds.append(time.process_time() - started)
    history, objectives = search.front.history, study.problem.objectives
    fresh = cache(lambda number: study.remeasure(history[number]))
    rows = []
    for count in sorted({min(16, budget), budget}):
        points = [
            replace(p, values=p.values | {"error": study.remeasured(p, fresh(p.number))["error"]})
            for p in Front(history[:count], objectives).optimal
            if p.values["epsilon"] < objectives[0].reference
        ]
        volume = Front(points, objectives).hypervolume(log=True)
        rows.append({"trials": count, "hypervolume": volume, "seconds": seconds[count - 1]})
    return rows


def main(task: str, searches: list[str], seeds: list[int], folder: Path, quick: bool) -> None:
    """Measure whatever `folder` lacks."""
    (preset, overrides), rows = TASKS[task], []
    if quick:
        overrides = overrides | _ONE_RUN | ({} if task == "svt" else {"max_samples": 2000})
    for name in searches if task != "svt" else [s for s in searches if s != "exact-ends"]:
        chosen = {"search": "exact" if "exact" in name else "hvpoi", "every_epoch": name == "exact"}
        chosen = {"search": chosen["search"]} if task == "svt" else chosen
        study = Study(build_config(ParetoConfig, read_config("pareto", preset), overrides | chosen))
        for seed in seeds:
            work = partial(score, study, name, seed, 1 if quick else BUDGETS[name])
            rows += [{"search": name} | row for row in kept(folder / f"{name}-{seed}.json", work)]
    table = pd.DataFrame(rows).groupby(["search", "trials"]).agg(["mean", "sem"])
    print(f"{hardware(torch.device('cpu'))}; {len(seeds)} seeds\n{table.round(4)}")
    volumes = table["hypervolume"]
    for peer in {("hvpoi", 64), ("optuna", 64)} & {*volumes.index} if "exact" in searches else ():
        ours, theirs = volumes.loc["exact", 16], volumes.loc[peer]
        error = float(np.hypot(ours["sem"], theirs["sem"]))
        claim = f"16 trials of exact less 64 of {peer[0]} (± {error:.4f})"
        verdict(claim, ours["mean"] - theirs["mean"], least=-error)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--searches", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[30, 31, 32, 33, 34])
    parser.add_argument("--keep", type=Path, help="a folder for the scores")
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    with tempfile.TemporaryDirectory() as scratch:
        home = (given.keep or Path(scratch)) / given.task
        main(
            given.task,
            given.searches,
            given.seeds[:1] if given.quick else given.seeds,
            home,
            given.quick,
        )
