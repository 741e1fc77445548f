"""Running an attack: a flow for each budget, the comparison, and the report."""

from dataclasses import replace

import pandas as pd

from flowdro.api.worst import OWN_LOSS, Origin, WorstCase
from flowdro.base.files import write_text
from flowdro.base.imports import is_spec
from flowdro.base.watching import Watcher, Watchers
from flowdro.evaluation.arena import Arena
from flowdro.evaluation.comparison import compare, tabulate
from flowdro.jobs.attack import findings
from flowdro.jobs.attack.config import AttackConfig
from flowdro.jobs.attack.exhibits import draw_all
from flowdro.jobs.attack.subject import Subject, prepare
from flowdro.jobs.settings import as_plain
from flowdro.runs.curves import CurveFile
from flowdro.runs.folder import RunFolder
from flowdro.runs.report import write_report
from flowdro.runs.tracking import Tracker
from flowdro.training.flows import fit_flow
from flowdro.training.workshop import Workshop, choose_device, device_name
from flowdro.transport.config import Budget


def work(config: AttackConfig, run: RunFolder, watcher: Watcher) -> None:
    """Do whatever the run still lacks."""
    workshop = Workshop(choose_device(config.trainer.accelerator), config.trainer, watcher)
    subject, settings = prepare(config, workshop), as_plain(config.anchored())
    with run.working(settings), Tracker(config.wandb, run, settings) as tracker:
        watchers = Watchers(watcher, CurveFile(run.path / "curves.csv"), tracker)
        workshop = replace(workshop, watcher=watchers, folder=run.path / "checkpoints")
        trials = [_trial(config, subject, budget, workshop, run) for budget in config.budgets]
        table = pd.concat([trial.table for trial in trials], ignore_index=True)
        write_text(run.path / "results.csv", table.to_csv(index=False, lineterminator="\n"))

        watcher.begin("report")
        run.update(
            device=device_name(workshop.device),
            seconds=subject.seconds | {trial.name: trial.train_seconds for trial in trials},
            flows={f"flows/{trial.name}.safetensors": trial.worst.radius for trial in trials},
            headline=findings.headline(trials[-1]),
            notes=findings.notes(config, subject, trials),
            columns=findings.COLUMNS,
            glossary=findings.glossary(subject),
            figures=draw_all(subject, trials[-1], table, run.path / "figures"),
        )
        write_report(run)
        tracker.publish(findings.key_figures(trials))
        watcher.end("report")


def _trial(
    config: AttackConfig, subject: Subject, budget: Budget, workshop: Workshop, run: RunFolder
) -> findings.Trial:
    problem, radius = subject.problem, budget.radius
    name = "penalty" if radius is None else f"radius-{radius + 0.0!r}".removesuffix(".0")
    flow, seconds = fit_flow(problem, budget, config.flow, workshop, seed=config.seed, name=name)
    loss = OWN_LOSS if is_spec(subject.loss) else subject.loss
    worst = WorstCase(flow, Origin(subject.schema, budget, config.objective, loss, config.encoder))
    worst.save(run.path / "flows" / f"{name}.safetensors")

    arena = Arena(
        problem.target, problem.objective, subject.test, config.evaluation, workshop.watcher, name
    )
    outcomes = compare(arena, worst, radius, run.path / "outcomes" / name)
    table = tabulate(outcomes, config.objective, radius)
    table["train_seconds"] = table["method"].str.startswith("flow") * seconds
    return findings.Trial(name, worst, outcomes, table, seconds)
