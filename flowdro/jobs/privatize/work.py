"""The stages of `privatize`: the mechanisms at each radius, their adversaries, and the report."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import pandas as pd

from flowdro.api.worst import flow_design
from flowdro.base.errors import InputError
from flowdro.base.files import write_text
from flowdro.evaluation.comparison import rivals_distance
from flowdro.evaluation.leakage import Leakage, chance, measure
from flowdro.evaluation.panel import Panel
from flowdro.jobs.privatize import findings
from flowdro.jobs.privatize.config import MECHANISMS, PrivatizeConfig
from flowdro.jobs.privatize.exhibits import draw_all
from flowdro.jobs.privatize.findings import Case
from flowdro.jobs.privatize.stored import Fitted, stage_name
from flowdro.jobs.subjects.subject import Subject, load_subject
from flowdro.models.mechanisms import Mechanism, RandomisedFlow, Unchanged, WorstCaseFlow
from flowdro.privacy.additive import NOISES
from flowdro.privacy.preflight import labels
from flowdro.runs.folder import RunFolder
from flowdro.training.batches import drawn
from flowdro.training.flows import fit_flow
from flowdro.training.mechanisms import distance_moved, fit_noise, fit_randomised_flow, scale_to
from flowdro.training.workshop import Workshop
from flowdro.transport.config import Budget
from flowdro.transport.losses import ClassLoss


def prepare(config: PrivatizeConfig, workshop: Workshop) -> Subject:
    """The data and the fixed classifier, checked against every radius."""
    subject = load_subject(
        config, workshop, objective=config.objective, flow=config.flow, encoder=config.encoder
    )
    problem = subject.problem
    if not isinstance(problem.target.loss, ClassLoss):
        raise InputError("the model must guess the secret: have it return a logit for each class.")
    for split, samples in (("validation", problem.val), ("test", subject.test)):
        if len(labels(samples).unique()) < 2:
            raise InputError(
                f"all the {split} samples are of one class, so there is no secret to guess. "
                "Give more data."
            )
    for radius in config.radii if "dpm" in config.mechanisms else ():
        problem.check(Budget(radius))
    # The figures show the first test samples, which must not be those of one class.
    return replace(subject, test=drawn(subject.test, None))


def train(config: PrivatizeConfig, subject: Subject, workshop: Workshop) -> list[Fitted]:
    """The mechanisms that learn, at each radius."""
    return [
        learn(config, subject, radius, workshop)
        for radius in config.radii
        for name, learn in _LEARNERS.items()
        if name in config.mechanisms
    ]


def conclude(
    config: PrivatizeConfig,
    subject: Subject,
    trained: list[Fitted],
    workshop: Workshop,
    run: RunFolder,
) -> dict[str, float]:
    """Set the panel on each mechanism, record the results, and return the key figures."""
    problem, files = subject.problem, {}
    panel = Panel.against(problem.target, problem.train, subject.schema, config.panel, workshop)

    def leakage(stage: str, mechanism: Mechanism) -> Leakage:
        path = run.path / "outcomes" / f"{stage}.safetensors"
        if not path.exists():
            workshop.watcher.begin(f"{stage} panel")
            measure(mechanism, panel, problem.val, subject.test, config.seed).save(path)
            workshop.watcher.end(f"{stage} panel")
        return Leakage.load(path)

    cases = [Case("none", 0.0, leakage("none", Unchanged(problem.target.domain)))]
    everything = _at_equal_distances(config, subject, trained)
    for fitted in sorted(everything, key=lambda each: (each.radius, MECHANISMS.index(each.name))):
        stage = stage_name(fitted.name, fitted.radius)
        fitted.save(run.path / (file := f"mechanisms/{stage}.safetensors"))
        files[file] = {"name": fitted.name, "radius": fitted.radius}
        cases.append(Case(fitted.name, fitted.radius, leakage(stage, fitted.mechanism)))

    rows = [row for case in cases for row in case.rows()]
    table = pd.DataFrame(rows, columns=_COLUMNS + _MORE_COLUMNS)
    table["chance"] = blind = chance(subject.test)
    write_text(run.path / "results.csv", table.to_csv(index=False, lineterminator="\n"))
    workshop.watcher.begin("figures")
    run.update(
        seconds=subject.seconds,
        mechanisms=files,
        headline=findings.headline(cases, blind),
        rows=findings.rows(cases),
        columns=_COLUMNS,
        notes=findings.notes(config, subject, cases, blind),
        glossary=findings.glossary(subject),
        panel={stage_name(c.mechanism, c.radius): c.leakage.members for c in cases},
        figures=draw_all(subject, cases, table, run.path / "figures"),
    )
    workshop.watcher.end("figures")
    return findings.key_figures(cases)


def _dpm(config: PrivatizeConfig, subject: Subject, radius: float, workshop: Workshop) -> Fitted:
    problem, settings = subject.problem, config.flow
    if settings.epochs is None:
        # Between blocks the flow carries all its data forward, so it gets no more than it will use.
        problem = replace(problem, train=drawn(problem.train, settings.steps * settings.batch_size))
    name = stage_name("dpm", radius)
    flow, _ = fit_flow(problem, Budget(radius), settings, workshop, seed=config.seed, name=name)
    design = flow_design(flow, config.encoder, config.objective)
    return Fitted("dpm", radius, WorstCaseFlow(flow), subject.schema, design)


def _minmax(config: PrivatizeConfig, subject: Subject, radius: float, workshop: Workshop) -> Fitted:
    name = stage_name("dpm-minmax", radius)
    mechanism = fit_randomised_flow(
        subject.problem,
        subject.schema,
        radius,
        config.minmax,
        workshop,
        seed=config.seed,
        name=name,
    )
    return Fitted("dpm-minmax", radius, mechanism, subject.schema, asdict(config.minmax))


def _at_equal_distances(
    config: PrivatizeConfig, subject: Subject, trained: list[Fitted]
) -> Iterator[Fitted]:
    """Every mechanism, with the noise of each scaled to move the test data as far as dpm does."""
    domain, test = subject.problem.target.domain, subject.test
    distances = {radius: radius for radius in config.radii} | {
        dpm.radius: rivals_distance(distance_moved(dpm.mechanism, domain, test, 0), dpm.radius)
        for dpm in trained
        if dpm.name == "dpm"
    }
    for fitted in trained:
        if isinstance(fitted.mechanism, RandomisedFlow):
            scale_to(fitted.mechanism, test, distances[fitted.radius], config.seed)
        yield fitted
    for radius, distance in distances.items():
        for name in NOISES.keys() & config.mechanisms:
            noise = fit_noise(name, domain, test, distance, config.seed)
            yield Fitted(name, radius, noise, subject.schema)


_LEARNERS = {"dpm": _dpm, "dpm-minmax": _minmax}
_COLUMNS = ["mechanism", "adversary", "radius", "w2", "type1", "type2", "accuracy"]
_MORE_COLUMNS = [
    *("type1_se", "type2_se", "accuracy_se", "balanced_accuracy"),
    *("best", "audited_bound", "epsilon"),
]
