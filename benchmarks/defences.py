"""Training against the guided flow, PGD and WRM for equal time, judged by fresh attacks.

    OMP_NUM_THREADS=1 python benchmarks/defences.py mnist --keep runs/defences

Each defence gets the same number of tuning runs, and takes the settings of least validation error
among those that keep the clean accuracy. Those are then trained on fresh seeds, and meet the test
data once. Every run has as many steps as fit into the same processor time. With `--keep`, an
interrupted run goes on where it stopped.
"""

import itertools
import math
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from harness import QUICK, hardware, kept, parser_for, verdict
from torch import nn

from flowdro.attacks.config import EvaluationConfig
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.refine import Refinement
from flowdro.datamodules.core.iteration import drawn
from flowdro.datamodules.core.samples import Samples
from flowdro.jobs.defend import run as defend
from flowdro.jobs.defend.config import DefendConfig
from flowdro.jobs.defend.report import paired_difference
from flowdro.models.loading.weights import save_weights
from flowdro.problem.objectives import Error
from flowdro.problem.problem import Problem
from flowdro.settings.parsing import build_config, read_config
from flowdro.training.runner import FitRunner

CPU = torch.device("cpu")
OURS, BASELINES = "guided-flow", ("pgd", "wrm")
# Training radii, as multiples of the attack's. An equal ball has to reach the furthest mistakes.
FACTORS = {OURS: (0.8, 0.9, 1.0), "pgd": (1.3, 1.45, 1.6), "wrm": (1.3, 1.45, 1.6)}
ASCENTS = (2, 3)


@dataclass(frozen=True)
class Bench:
    """A preset with some `overrides`, and what is asked of its defences.

    Attributes:
        seconds: The processor time of each training.
        clean: The least clean accuracy that tuning accepts.
    """

    preset: str
    radius: float
    seconds: float
    clean: float
    overrides: dict[str, object] = field(default_factory=dict, hash=False)
    samples: int = 1000
    steps: int = 20

    @cached_property
    def config(self) -> DefendConfig:
        flags = {key: str(value) for key, value in self.overrides.items()}
        flags["evaluation.samples"] = "null"
        return build_config(DefendConfig, read_config("defend", self.preset), flags)

    @cached_property
    def problem(self) -> Problem:
        """The pretrained model from which every run starts, and its data."""
        return defend.prepare(self.config, FitRunner(CPU))

    def train(self, settings: dict[str, Any], seed: int, steps: int) -> tuple[nn.Module, float]:
        """The model, and the processor seconds that it took."""
        robust = replace(self.config.robust, steps=steps, ascents=settings["ascents"])
        config = replace(self.config, robust=robust, seed=seed)
        training, started = defend.training_of(config, self.problem), time.process_time()
        radius = self.radius * settings["factor"]
        model, _ = training.fit(settings["defence"], radius, FitRunner(CPU))
        return model, time.process_time() - started

    def judge(self, model: nn.Module, samples: Samples, steps: int) -> dict[str, Any]:
        """The clean accuracy on all the samples, and which of some `refine` gets wrong."""
        target = replace(self.problem.target, model=model)
        config = EvaluationConfig(steps=steps)
        evaluator = AttackEvaluator(target, Error(target.loss, 1.0), samples, config)
        some = replace(evaluator, samples=drawn(samples, self.samples))
        wrong = Refinement().run(some, self.radius).wrong
        clean, error = evaluator.clean().summary()["accuracy"], wrong.double().mean().item()
        return {"clean": clean, "error": error, "wrong": wrong.tolist()}


BENCHES = {
    "mnist": Bench("mnist", radius=1, seconds=30, clean=0.985),
    "digits": Bench("digits", radius=0.35, seconds=3, clean=0.95),
    "adult": Bench("digits", 0.3, 3, clean=0.82, overrides={"data": "adult"}, samples=4000),
}


def steps_per_second(bench: Bench) -> dict[str, float]:
    """By defence and ascents, from short fits."""
    bench.train({"defence": "erm", "ascents": 1, "factor": 1}, 0, 1)
    short, rates = math.ceil(min(100 * bench.seconds, 200)), {}
    for defence, ascents in itertools.product(FACTORS, ASCENTS):
        settings = {"defence": defence, "ascents": ascents, "factor": FACTORS[defence][1]}
        # The difference leaves out the start of a fit.
        start, whole = (bench.train(settings, 0, steps)[1] for steps in (1, short + 1))
        rates[f"{defence} {ascents}"] = short / max(whole - start, whole / 2)
    return rates


def main(bench: Bench, seeds: int, folder: Path, grid: int | None = None) -> None:
    """Measure whatever `folder` lacks."""
    print(hardware(CPU))
    rates = kept(folder / "rates.json", partial(steps_per_second, bench))

    def run(settings: dict[str, Any], seed: int, share: float, test: bool) -> dict[str, Any]:
        name = "-".join(map(str, [*settings.values(), seed, share]))

        def measure() -> dict[str, Any]:
            rate = rates[f"{settings['defence']} {settings['ascents']}"]
            steps = math.ceil(share * bench.seconds * rate)
            model, seconds = bench.train(settings, seed, steps)
            save_weights(model, folder / f"{name}.safetensors", {})
            samples = bench.problem.test if test else bench.problem.val
            found = bench.judge(model, samples, bench.steps if test else math.ceil(bench.steps / 5))
            return found | {"steps": steps, "seconds": seconds}

        return settings | {"seed": seed, "share": share} | kept(folder / f"{name}.json", measure)

    @cache
    def tuned(defence: str) -> dict[str, Any]:
        options = [
            {"defence": defence, "ascents": ascents, "factor": factor}
            for ascents, factor in itertools.product(ASCENTS, FACTORS[defence])
        ][:grid]
        table = pd.DataFrame([run(each, 100, 1, test=False) for each in options])
        print(table.drop(columns=["wrong", "seed", "share"]).round(4), flush=True)
        # These fits were longer, so their speed is the surer.
        for ascents, same in table.groupby("ascents"):
            rates[f"{defence} {ascents}"] = same["steps"].sum() / same["seconds"].sum()
        shortfall = (bench.clean - table["clean"]).clip(lower=0)
        return options[(table["error"] + 100 * shortfall).argmin()]

    arms = [(OURS, 1), (OURS, 0.5), *((name, 1) for name in BASELINES)]
    chosen = {name: tuned(name) for name in FACTORS}
    runs = [run(chosen[name], seed, share, True) for seed in range(seeds) for name, share in arms]
    report(bench, pd.DataFrame(runs).set_index(["defence", "share", "seed"]).sort_index())


def report(bench: Bench, table: pd.DataFrame) -> None:
    """The tables, and each figure beside its target."""
    wrong = table.pop("wrong").map(torch.tensor)
    means = table.groupby(["defence", "share"]).mean()
    print(f"\n{table.round(4)}\n\nMeans over seeds\n{means.round(4)}\n")
    best = min(BASELINES, key=lambda name: means["error"][name, 1])
    for name in FACTORS:
        verdict(f"{name}: clean accuracy", means["clean"][name, 1], least=bench.clean)
    for share, points in ((1, 3), (0.5, 0)):
        theirs, ours = (torch.stack([*wrong[arm]]) for arm in ((best, 1), (OURS, share)))
        gap, error = paired_difference(theirs.double().mean(dim=0), ours.double().mean(dim=0))
        claim = f"points of error below {best}'s, in {share:g} of its time (± {100 * error:.2f})"
        verdict(claim, 100 * gap, least=points)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("data", choices=BENCHES)
    parser.add_argument("--keep", type=Path, help="a folder for models and outcomes")
    chosen = parser.parse_args()
    bench = BENCHES[chosen.data]
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.quick:
            brief = {"seconds": 0.01, "samples": 4, "steps": 1}
            main(replace(bench, overrides=bench.overrides | QUICK, **brief), 1, Path(scratch), 1)
        else:
            main(bench, 3, (chosen.keep or Path(scratch)) / chosen.data)
