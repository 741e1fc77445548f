"""The stages of an attack: a flow for each budget, the comparison, and the report."""

from dataclasses import dataclass, replace

import pandas as pd

from flowdro.api.worst import OWN_LOSS, Origin, WorstCase
from flowdro.base.files import write_text
from flowdro.base.imports import is_spec
from flowdro.evaluation.arena import Arena
from flowdro.evaluation.comparison import compare, tabulate
from flowdro.jobs.attack import findings
from flowdro.jobs.attack.config import AttackConfig
from flowdro.jobs.attack.exhibits import draw_all
from flowdro.jobs.subjects.subject import Subject, load_subject
from flowdro.runs.folder import RunFolder
from flowdro.training.batches import drawn
from flowdro.training.flows import fit_flow
from flowdro.training.workshop import Workshop
from flowdro.transport.config import Budget
from flowdro.transport.flow import Flow


@dataclass(frozen=True)
class Learned:
    """The flow for one budget, and the seconds that it took."""

    budget: Budget
    flow: Flow
    seconds: float


def prepare(config: AttackConfig, workshop: Workshop) -> Subject:
    """The model and its data, checked against every budget."""
    subject = load_subject(
        config, workshop, objective=config.objective, flow=config.flow, encoder=config.encoder
    )
    for budget in config.budgets:
        subject.problem.check(budget)
    # The figures show the first test samples, which must not be those of one class.
    return replace(subject, test=drawn(subject.test, config.evaluation.samples))


def train(config: AttackConfig, subject: Subject, workshop: Workshop) -> list[Learned]:
    """A flow for each budget."""
    flows = []
    for budget in config.budgets:
        fit = fit_flow(
            subject.problem, budget, config.flow, workshop, seed=config.seed, name=budget.name
        )
        flows.append(Learned(budget, *fit))
    return flows


def conclude(
    config: AttackConfig, subject: Subject, flows: list[Learned], workshop: Workshop, run: RunFolder
) -> dict[str, float]:
    """Set each flow beside its rivals, record the results, and return the key figures."""
    trials = [_trial(config, subject, learned, workshop, run) for learned in flows]
    table = pd.concat([trial.table for trial in trials], ignore_index=True)
    write_text(run.path / "results.csv", table.to_csv(index=False, lineterminator="\n"))

    workshop.watcher.begin("figures")
    run.update(
        seconds=subject.seconds | {trial.name: trial.train_seconds for trial in trials},
        flows={f"flows/{trial.name}.safetensors": trial.worst.radius for trial in trials},
        headline=findings.headline(trials[-1]),
        notes=findings.notes(config, subject, trials),
        columns=findings.COLUMNS,
        glossary=findings.glossary(subject),
        figures=draw_all(subject, trials[-1], table, run.path / "figures"),
    )
    workshop.watcher.end("figures")
    return findings.key_figures(trials)


def _trial(
    config: AttackConfig, subject: Subject, learned: Learned, workshop: Workshop, run: RunFolder
) -> findings.Trial:
    problem, name, radius = subject.problem, learned.budget.name, learned.budget.radius
    loss = OWN_LOSS if is_spec(subject.loss) else subject.loss
    origin = Origin(subject.schema, learned.budget, config.objective, loss, config.encoder)
    worst = WorstCase(learned.flow, origin)
    worst.save(run.path / "flows" / f"{name}.safetensors")

    arena = Arena(
        problem.target, problem.objective, subject.test, config.evaluation, workshop.watcher, name
    )
    outcomes = compare(arena, worst, radius, run.path / "outcomes" / name)
    table = tabulate(outcomes, config.objective, radius)
    table["train_seconds"] = table["method"].str.startswith("flow") * learned.seconds
    return findings.Trial(name, worst, outcomes, table, learned.seconds)
