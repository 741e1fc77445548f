"""The stages of a defence: training against each opponent, fresh attacks, and the report."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd
from torch import nn

from flowdro.base.files import write_text
from flowdro.evaluation.afresh import Examiner
from flowdro.evaluation.arena import Arena
from flowdro.evaluation.comparison import tabulate
from flowdro.jobs.defend import findings
from flowdro.jobs.defend.config import DefendConfig
from flowdro.jobs.defend.exhibits import exhibits
from flowdro.jobs.subjects.subject import Subject, load_subject
from flowdro.models.weights import save_weights
from flowdro.models.wrappers import unwrapped
from flowdro.runs.figures.canvas import save_all
from flowdro.runs.folder import RunFolder
from flowdro.training.batches import drawn, examples
from flowdro.training.config import EncoderConfig
from flowdro.training.defences import Regimen
from flowdro.training.workshop import Workshop
from flowdro.transport.config import Budget
from flowdro.transport.losses import ClassLoss
from flowdro.transport.probe import dead_share


@dataclass(frozen=True)
class Defended:
    """The model that one defence has trained, and the seconds that it took."""

    defence: str
    model: nn.Module
    seconds: float


def prepare(config: DefendConfig, workshop: Workshop) -> Subject:
    """The model from which every defence starts, and its data."""
    objective = config.objective or "risk"
    subject = load_subject(
        config, workshop, objective=objective, flow=config.flow, encoder=EncoderConfig()
    )
    regimen_of(config, subject).check(config.trainer.devices)
    return replace(subject, test=drawn(subject.test, config.evaluation.samples))


def train(config: DefendConfig, subject: Subject, workshop: Workshop) -> list[Defended]:
    """A model for each defence."""
    regimen, radius = regimen_of(config, subject), config.train_radius
    return [Defended(name, *regimen.fit(name, radius, workshop)) for name in config.defences]


def conclude(
    config: DefendConfig,
    subject: Subject,
    models: list[Defended],
    workshop: Workshop,
    run: RunFolder,
) -> dict[str, float]:
    """Save each model, attack it afresh, record the results, and return the key figures."""
    for each in models:
        path = run.path / "weights" / f"{each.defence}.safetensors"
        save_weights(unwrapped(each.model), path, _origin(config, each))
    examiner = examiner_of(config, subject, workshop)
    verdicts = [verdict for each in models for verdict in _verdicts(config, each, examiner, run)]
    table = pd.concat([verdict.table for verdict in verdicts], ignore_index=True)
    write_text(run.path / "results.csv", table.to_csv(index=False, lineterminator="\n"))

    workshop.watcher.begin("figures")
    problem = subject.problem
    start = Arena(problem.target, problem.objective, subject.test, config.evaluation).clean()
    furthest = [verdict for verdict in verdicts if verdict.radius == config.attack_radii[-1]]
    run.update(
        seconds=subject.seconds | {each.defence: each.seconds for each in models},
        headline=findings.headline(furthest),
        notes=findings.notes(config, subject, start, furthest),
        rows=[findings.row(verdict) for verdict in verdicts],
        glossary=findings.glossary(subject),
        figures=save_all(exhibits(subject, furthest, table), run.path / "figures"),
    )
    workshop.watcher.end("figures")
    return findings.key_figures(verdicts)


def regimen_of(config: DefendConfig, subject: Subject) -> Regimen:
    """The training that every defence gets."""
    problem = subject.problem
    return Regimen(problem.target, subject.frozen, problem.train, config.robust, config.seed)


def examiner_of(config: DefendConfig, subject: Subject, workshop: Workshop) -> Examiner:
    """The attacks that every defence faces."""
    classifies = isinstance(subject.problem.target.loss, ClassLoss)
    objective = config.objective or ("error" if classifies else "risk")
    return Examiner(
        subject.problem,
        subject.test,
        objective,
        config.flow,
        config.evaluation,
        workshop,
        config.seed,
    )


def _origin(config: DefendConfig, defended: Defended) -> dict[str, str | float]:
    radius = 0.0 if defended.defence == "erm" else config.train_radius
    return {"defence": defended.defence, "train_radius": radius}


def _verdicts(
    config: DefendConfig, defended: Defended, examiner: Examiner, run: RunFolder
) -> Iterator[findings.Verdict]:
    target = replace(examiner.problem.target, model=defended.model)
    dead = dead_share(target, *(part.to(target.device) for part in examples(examiner.test, 256)))
    origin = _origin(config, defended) | {"train_seconds": defended.seconds}
    for radius in config.attack_radii:
        name = f"{defended.defence}-{Budget(radius).name}"
        outcomes = examiner.attack(defended.model, radius, name, run.path / "outcomes" / name)
        attacks = tabulate(outcomes, examiner.objective, radius)
        table = attacks.assign(**origin)[[*origin, *attacks]]
        yield findings.Verdict(defended.defence, radius, name, outcomes, table, dead)
