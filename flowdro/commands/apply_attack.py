"""The ways of `flowdro apply` that need the model: a guided flow, and the per-sample attacks."""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from flowdro.api.worst_case import WorstCase, load_with_notes
from flowdro.attacks.comparison import EXACT, compare, row_name, strongest_row
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.registry import ATTACKS
from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.datamodules.adapters.adapt import as_samples
from flowdro.datamodules.formats.base import Move
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.datamodules.rewrite import read_like
from flowdro.jobs.attack.config import AttackConfig
from flowdro.jobs.experiment.loading import load_problem
from flowdro.problem.estimator import Estimator
from flowdro.problem.model import TargetModel
from flowdro.runs.folder import RunFolder
from flowdro.settings.stored import StoredSettings
from flowdro.training.config import EncoderConfig
from flowdro.training.runner import FitRunner


def strongest_method(run: RunFolder, radius: float | None) -> str:
    """The method that did most harm to the run's test data at that radius."""
    table = pd.read_csv(
        run.path / "results.csv", converters={"radius": lambda r: float(r or "nan")}
    )
    # A certificate's solver is no attack that can be named.
    table = table[table["method"] != EXACT]
    method = strongest_row(table if radius is None else table[table["radius"] == radius])["method"]
    if method == "clean":
        raise InputError(f"no attack in {run.path} kept to its distance. Name one: --method.")
    return method


class AttackedModel:
    """The model of a finished `attack` run, or another in its place, with the run's settings."""

    def __init__(
        self, run: RunFolder, model: str | None, weights: str | None, device: torch.device
    ) -> None:
        config = StoredSettings.of(run, AttackConfig).config(AttackConfig)
        if model is not None:
            config = replace(config, model=model, weights=weights)
        elif weights is not None:
            config = replace(config, weights=weights)
        config.check()
        self.run, self.config, self.device = run, config, device
        self.notes = [
            f"What is given as {key} is not what the run had."
            for key, contents in config.contents().items()
            if run.record["identity"].get(key) != contents
        ]
        runner = FitRunner(device, replace(config.trainer, devices=1))
        self.problem = load_problem(
            config,
            runner,
            objective=config.objective,
            flow=config.flow,
            encoder=EncoderConfig(),
            attacked=config.evaluation,
        )

    def flow(self, file: Path) -> WorstCase:
        """One of the run's flows, guided by this model if it is a guided one."""
        target = self.problem.target
        loss = getattr(target.loss, "function", None)
        worst, notes = load_with_notes(
            file, self.device, target.model, loss, shifted=self.config.source.shifted
        )
        self.notes += notes
        return worst

    def attack(
        self,
        method: str,
        radius: float | None,
        flows: dict[str, Path],
        source: Path,
        listener: ProgressListener,
    ) -> Move:
        """What gives, batch by batch, the samples of `source` as `method` moves them all."""
        own = {row_name(spec): spec for spec in self.config.evaluation.methods}
        if method not in own:
            ATTACKS.check(method)
        problem, schema = self.problem, self.problem.schema
        target: TargetModel = problem.target
        x, y = read_like(source, schema, needs_labels=True)
        if isinstance(target, Estimator) and schema.columns:
            target = target.on(table := TableRows.read(source, schema))
            x = table.numbered()
        evaluator = AttackEvaluator(
            target,
            problem.objective,
            as_samples((x, y), "test").to(target.device),
            self.config.evaluation,
            listener,
            kept_values=sys.maxsize,
        )
        # Without a radius, the flow decides the distance.
        needed = radius is None or (method in ATTACKS and ATTACKS[method].needs_flow)
        starts = flows if needed else {}
        maps = {name: self.flow(file) for name, file in starts.items()}
        found = compare(evaluator, maps, radius, methods=[own.get(method, method)], exact=True)
        if method in found.left_out:
            raise InputError(f"{method} cannot run: {found.left_out[method]}. Pick another.")
        self.notes += found.warnings()
        rows = iter(found.results[method].moved[:, : schema.shape[0]])
        return lambda x, y: torch.stack([next(rows) for _ in x])
