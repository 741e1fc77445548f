"""DPM against noise, and dpm-minmax against the panel, on MNIST and on one-digit-missing.

    python benchmarks/mechanisms.py

`claims` runs both presets for each seed. `controls` shows that the panel is strong, and what the
min-max game adds to its start. `stress` trains a far larger panel against dpm-minmax. Choices
are made on validation data, and this reports on test data. With `--keep FOLDER`, an interrupted run
goes on where it stopped.
"""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from harness import QUICK, hardware, parser_for, verdict
from torch import Tensor

from flowdro.base.progress import ProgressListener
from flowdro.datamodules.core.iteration import drawn
from flowdro.jobs.privatize.config import PrivatizeConfig
from flowdro.jobs.privatize.run import prepare
from flowdro.jobs.runner import run_job
from flowdro.privacy.audit.leakage import Leakage, measure
from flowdro.privacy.audit.panel import Panel
from flowdro.privacy.mechanisms.base import Mechanism
from flowdro.privacy.mechanisms.moments import measure_moments
from flowdro.privacy.mechanisms.randomness import SEEDED, Randomness
from flowdro.problem.domain import Domain
from flowdro.settings.parsing import build_config, read_config
from flowdro.training.devices import choose_device
from flowdro.training.runner import FitRunner

PRESETS = ("missing-digit", "mnist")
ONLY_MINMAX = {"mechanisms": "dpm-minmax"}
BRIEF = {
    key: value
    for key, value in QUICK.items()
    if not key.startswith(("evaluation.", "certificate."))
}
BRIEF |= {"max_samples": 24, "minmax.steps": 0, "panel.samples": 24, "panel.steps": 1}


class MeanSubtraction(Mechanism):
    """Moves each class's mean to the common one. It looks private, and is not."""

    reads_label = True

    def __init__(self, domain: Domain, shifts: Tensor) -> None:
        super().__init__(domain)
        self.shifts = shifts

    def forward(self, x: Tensor, y: Tensor, randomness: Randomness = SEEDED) -> Tensor:
        return self.domain.move(x, self.shifts[y].view_as(x))


@dataclass(frozen=True)
class Bench:
    """Where the runs are kept, and whether they only show that they run."""

    folder: Path
    quick: bool

    @property
    def seeds(self) -> tuple[int, ...]:
        return (0,) if self.quick else (0, 1, 2)

    def settings(self, preset: str, overrides: dict[str, object]) -> PrivatizeConfig:
        overrides = overrides | (BRIEF if self.quick else {})
        flags = {key: str(value) for key, value in overrides.items()}
        return build_config(PrivatizeConfig, read_config("privatize", preset), flags)

    def run(self, preset: str, name: str, overrides: dict[str, object]) -> pd.DataFrame:
        """The results of `flowdro privatize`."""
        started, out = time.process_time(), self.folder / name
        run_job("privatize", self.settings(preset, overrides | {"out": out}), ProgressListener())
        print(f"{name}: {time.process_time() - started:.0f} CPU seconds", flush=True)
        return pd.read_csv(out / "results.csv")


def claims(bench: Bench) -> None:
    """The paper's claim about the fixed classifier, and ours about the panel."""
    runs = {
        (preset, seed): bench.run(preset, f"{preset}-{seed}", {"seed": seed})
        for seed in bench.seeds
        for preset in PRESETS
    }
    for preset in PRESETS:
        rows = pd.concat(runs[preset, seed] for seed in bench.seeds)
        groups = rows.groupby(["adversary", "mechanism", "radius"], sort=False)
        shown = groups[["w2", "type1", "type2", "accuracy", "audited_bound", "epsilon"]].mean()
        shown["accuracy_sd"], shown["best"] = groups["accuracy"].std(), groups["best"].agg(set)
        print(f"\n{preset}, means over seeds\n{shown.sort_index().round(4).to_string()}")

        for radius in (0.5, 1, 2):
            dpm, *noises = (
                groups.get_group(("fixed", name, radius)) for name in ("dpm", "gaussian", "laplace")
            )
            leads = [lead(dpm, noise, error) for noise in noises for error in ("type1", "type2")]
            verdict(f"r = {radius:g}: DPM's least lead, in standard errors", min(leads), least=3)
        if preset == "missing-digit":
            ours = groups.get_group(("retrained", "dpm-minmax", 1))["accuracy"].max()
            verdict("r = 1: the panel against dpm-minmax, worst seed", ours, most=0.2)
            clean = groups.get_group(("retrained", "none", 0))["accuracy"].min()
            verdict("the panel on unperturbed data, worst seed", clean, least=0.48)


def lead(ours: pd.DataFrame, theirs: pd.DataFrame, error: str) -> float:
    """The mean difference of an error, over its standard error.

    The seeds share their test samples, so averaging over them does not shrink that part of it.
    """
    differences = ours[error].to_numpy() - theirs[error].to_numpy()
    over_seeds = differences.var() / max(len(differences) - 1, 1)
    over_samples = sum((rows[f"{error}_se"] ** 2).mean() for rows in (ours, theirs))
    return differences.mean() / np.sqrt(over_seeds + over_samples)


def controls(bench: Bench) -> None:
    """The panel against the subtraction of class means, and dpm-minmax without its game."""
    found = [subtraction(bench, seed) for seed in bench.seeds]
    print("subtraction of class means, on validation data")
    print(pd.DataFrame(leakage.members for leakage in found).to_string())
    least = min(leakage.rows["retrained"]["accuracy"] for leakage in found)
    verdict("the panel against the subtraction of class means, worst seed", least, least=0.95)

    for preset, radius in (("missing-digit", [0.5]), ("mnist", [2]), ("digits", [1, 1.5, 2])):
        overrides = ONLY_MINMAX | {"radius": radius}
        # The runs of `claims` have the game already.
        played = f"{preset}-0" if preset in PRESETS else f"{preset}-game"
        tables = {
            "start": bench.run(preset, f"{preset}-start", overrides | {"minmax.steps": 0}),
            "game": bench.run(preset, played, {} if preset in PRESETS else overrides),
        }
        query = "mechanism == 'dpm-minmax' and adversary == 'retrained'"
        columns = {k: t.query(query).set_index("radius")["accuracy"] for k, t in tables.items()}
        print(f"{preset}, seed 0\n{pd.DataFrame(columns).dropna().round(4).to_string()}")


def subtraction(bench: Bench, seed: int) -> Leakage:
    path = bench.folder / f"subtraction-{seed}.safetensors"
    if not path.exists():
        config, runner = bench.settings("missing-digit", {}), FitRunner(choose_device())
        problem = prepare(config, runner)
        target, train = problem.target, problem.train
        moments = measure_moments(
            drawn(train, 50_000), lambda x, y: x.flatten(1), 10, target.device
        )
        mechanism = MeanSubtraction(
            target.domain, (moments.mean - moments.means).to(target.domain.scale)
        )
        panel = Panel(problem, problem.schema, config.panel, runner)
        measure(mechanism, panel, problem.test, seed).save(path)
    return Leakage.load(path)


def stress(bench: Bench) -> None:
    """Whether dpm-minmax holds against adversaries with eight times the data and the steps."""
    overrides = ONLY_MINMAX | {"radius": 1, "panel.samples": 800_000, "panel.steps": 6400}
    table = bench.run("missing-digit", "stress", overrides).query("adversary == 'retrained'")
    print(table[["mechanism", "w2", "accuracy", "best", "audited_bound"]].round(4).to_string())
    verdict("r = 1: the large panel against dpm-minmax", table["accuracy"].iloc[-1], most=0.2)


PARTS = {part.__name__: part for part in (claims, controls, stress)}

if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    chosen = parser.parse_args()
    print(hardware(choose_device()), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := chosen.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in chosen.parts:
            PARTS[name](Bench(folder, chosen.quick))
