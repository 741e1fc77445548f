"""dpm-minmax, which trades the distance that the data moves against the panel's success."""

from dataclasses import fields, replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError, RunError
from flowdro.datamodules.sources import open_data
from flowdro.jobs.pareto.algorithms.base import Split, TunedAlgorithm
from flowdro.jobs.pareto.checkpoint import UNSAVED, TrialCheckpoint
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.privatize import run as privatize
from flowdro.jobs.privatize.config import PrivatizeConfig
from flowdro.privacy.audit.leakage import chance, measure
from flowdro.privacy.audit.panel import Panel
from flowdro.privacy.mechanisms.base import FitContext, Unchanged
from flowdro.privacy.mechanisms.config import MinMaxConfig
from flowdro.privacy.mechanisms.dpm_minmax import RandomisedFlow
from flowdro.privacy.pareto.axes import corners
from flowdro.privacy.pareto.space import Array, Axis, Categorical, Integer, Real, Settings
from flowdro.privacy.pareto.terms import EMPIRICAL
from flowdro.problem.problem import Problem
from flowdro.settings.parsing import build_config, presets, read_config
from flowdro.training.config import TrainerConfig
from flowdro.training.devices import choose_device, device_name
from flowdro.training.runner import FitRunner

_SHARED_KEYS = ("data", "label", "test_data", "max_samples", "seed", "data_dir", "loader", "panel")


class MinMaxMechanism(TunedAlgorithm):
    """A run fits the mechanism with some settings, and trains a new panel against it.

    The classifier and the defaults are those of the preset that `privatize` has for that data.
    They are no settings of the search, so a change to that preset would change a resumed one.
    """

    def __init__(self, config: ParetoConfig) -> None:
        data = config.source.data
        preset = read_config("privatize", data) if data in presets("privatize") else {}
        self.config = replace(
            build_config(PrivatizeConfig, preset),
            **{key: getattr(config, key) for key in _SHARED_KEYS},
            mechanisms=["dpm-minmax"],
            trainer=TrainerConfig(config.trainer.accelerator),
        )
        self.runner = FitRunner(choose_device(config.trainer.accelerator), self.config.trainer)
        axes = config.space.axes()
        radii = {"radius": axes.pop("radius")}
        for name, axis in axes.items():
            _check_axis(name, axis)
        super().__init__(
            axes={"share": Real(0.0, 0.95)},
            error_name="panel success",
            searched_on="the validation data",
            reported_on="the test data",
            hardware=device_name(self.runner.device),
            caveats=[
                "This is not differential privacy. The panel's success is the accuracy of its best "
                "adversary on the secret label, and a better adversary may learn more. Check the "
                "settings that you choose against a larger panel, with flowdro privatize."
            ],
            notes=open_data(self.config.source).notes,
            terms=EMPIRICAL,
            greatest_cost=1.1 * max(corner["radius"] for corner in corners(radii)),
        )

    def check(self, settings: Settings) -> None:
        self._design(settings).check()

    def cost(self, settings: Settings) -> float:
        return float(settings["radius"])

    def errors(
        self,
        settings: Settings,
        replications: int,
        split: Split,
        rng: Generator,
        checkpoint: TrialCheckpoint = UNSAVED,
    ) -> Array:
        seeds = rng.integers(1 << 30, size=replications).tolist()
        success = partial(self._success, settings, split, checkpoint)
        return np.array([[checkpoint.once(f"seed {s}", partial(success, s)) for s in seeds]])

    def baselines(
        self, settings: Settings, rng: Generator, checkpoint: TrialCheckpoint = UNSAVED
    ) -> dict[str, float]:
        clean, test = Unchanged(self._problem.target.domain), self._problem.test
        found = measure(clean, self._panel, test, int(rng.integers(1 << 30)))
        return {"unperturbed": found.rows["retrained"]["accuracy"], "chance": chance(test)}

    def guarantee(self) -> str:
        return "W₂ distance; no formal guarantee"

    def _success(
        self, settings: Settings, split: Split, checkpoint: TrialCheckpoint, seed: int
    ) -> float:
        problem, radius = self._problem, self.cost(settings)
        held_out = problem.val if split == "val" else problem.test
        config = replace(self.config, minmax=self._design(settings), seed=seed)
        folder = checkpoint.folder and checkpoint.folder / f"seed-{seed}"
        runner = replace(self.runner, folder=folder, listener=checkpoint)
        context = FitContext(problem, problem.schema, config, runner)
        mechanism = RandomisedFlow.fit(context, radius, RandomisedFlow.label)
        mechanism.scale_to(held_out, radius, seed)
        row = measure(mechanism, self._panel, held_out, seed).rows["retrained"]
        # The radius is recorded as the distortion, so it must be what was measured.
        if abs(row["w2"] / radius - 1) > 0.01:
            raise RunError(f"the mechanism moves the data by {row['w2']:.4g}, not by {radius:.4g}")
        return row["accuracy"]

    def _design(self, settings: Settings) -> MinMaxConfig:
        return replace(self.config.minmax, **{k: v for k, v in settings.items() if k != "radius"})

    @cached_property
    def _problem(self) -> Problem:
        # This pretrains a classifier, which the driver of a search on a cluster never needs.
        return privatize.prepare(self.config, self.runner)

    @property
    def _panel(self) -> Panel:
        problem = self._problem
        return Panel(problem, problem.schema, self.config.panel, self.runner)


def _check_axis(name: str, axis: Axis) -> None:
    """Refuse an axis that is no `minmax` key, or whose values that key cannot take."""
    kinds = {field.name: field.type for field in fields(MinMaxConfig)}
    check_choice("minmax key", name, kinds)
    found: set[type] = {int if isinstance(axis, Integer) else float}
    if isinstance(axis, Categorical):
        found = {type(choice) for choice in axis.choices}
    if not found <= {int, kinds[name]}:
        wanted = "whole numbers; a range needs integer: true" if kinds[name] is int else "numbers"
        raise InputError(f"space.custom.{name} must be {wanted}.")
