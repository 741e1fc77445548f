"""The stages of `privatize`: the mechanisms at each radius, their adversaries, and the report."""

from dataclasses import replace
from itertools import product

import pandas as pd

from flowdro.attacks.comparison import matched_distance
from flowdro.base.errors import InputError
from flowdro.base.files import write_text
from flowdro.datamodules.core.iteration import drawn, labels
from flowdro.datamodules.core.samples import Samples
from flowdro.jobs.experiment.loading import load_problem
from flowdro.jobs.privatize import report
from flowdro.jobs.privatize.config import PrivatizeConfig
from flowdro.jobs.privatize.plots import plots
from flowdro.jobs.privatize.report import MechanismResult
from flowdro.privacy.audit.leakage import Leakage, chance, measure
from flowdro.privacy.audit.panel import Panel
from flowdro.privacy.mechanisms.base import FitContext, Mechanism, Unchanged
from flowdro.privacy.mechanisms.registry import MECHANISMS
from flowdro.privacy.mechanisms.stored import FittedMechanism, stage_name
from flowdro.privacy.mechanisms.unprotected import check_named
from flowdro.problem.losses import ClassLoss
from flowdro.problem.problem import Problem
from flowdro.reporting.style import save_all
from flowdro.runs.folder import RunFolder
from flowdro.training.calibration import distance_moved
from flowdro.training.runner import FitRunner


def prepare(config: PrivatizeConfig, runner: FitRunner) -> Problem:
    """The data and the fixed classifier, checked against every radius."""
    problem = load_problem(
        config, runner, objective=config.objective, flow=config.flow, encoder=config.encoder
    )
    check_named(problem.schema, config.freeze)
    if not isinstance(problem.target.loss, ClassLoss):
        raise InputError("the model must guess the secret: have it return a logit for each class.")
    for split, samples in (("validation", problem.val), ("test", problem.test)):
        if len(labels(samples).unique()) < 2:
            raise InputError(
                f"all the {split} samples are of one class, so there is no secret to guess. "
                "Give more data."
            )
    for radius, name in product(config.radii, config.mechanisms):
        MECHANISMS[name].check(problem, radius)
    # The figures show the first test samples, which must not be those of one class.
    return replace(problem, test=drawn(problem.test, None))


def train(config: PrivatizeConfig, problem: Problem, runner: FitRunner) -> list[FittedMechanism]:
    """The mechanisms at each radius, in the order of the results."""
    context, trained = FitContext(problem, problem.schema, config, runner), []
    for radius, name in product(config.radii, MECHANISMS):
        if name in config.mechanisms:
            mechanism = MECHANISMS[name].fit(context, radius, stage_name(name, radius))
            trained.append(FittedMechanism(name, radius, mechanism, problem.schema))
    return trained


def conclude(
    config: PrivatizeConfig,
    problem: Problem,
    trained: list[FittedMechanism],
    runner: FitRunner,
    run: RunFolder,
) -> dict[str, float]:
    """Train the panel against each mechanism, record the results, and return the key figures."""
    files = {}
    panel = Panel(problem, problem.schema, config.panel, runner)

    def leakage(stage: str, mechanism: Mechanism) -> Leakage:
        path = run.path / "outcomes" / f"{stage}.safetensors"
        if not path.exists():
            runner.listener.begin(f"{stage} panel")
            measure(mechanism, panel, problem.test, config.seed).save(path)
            runner.listener.end(f"{stage} panel")
        return Leakage.load(path)

    results = [MechanismResult("none", 0.0, leakage("none", Unchanged(problem.target.domain)))]
    _match_distances(trained, problem.test, config.seed)
    for fitted in trained:
        stage = stage_name(fitted.name, fitted.radius)
        fitted.save(run.path / (file := f"mechanisms/{stage}.safetensors"))
        files[file] = {"name": fitted.name, "radius": fitted.radius}
        found = leakage(stage, fitted.mechanism)
        results.append(MechanismResult(fitted.name, fitted.radius, found))

    rows = [row for result in results for row in result.rows()]
    table = pd.DataFrame(rows, columns=_COLUMNS + _MORE_COLUMNS)
    table["chance"] = blind = chance(problem.test)
    write_text(run.path / "results.csv", table.to_csv(index=False, lineterminator="\n"))
    runner.listener.begin("figures")
    run.update(
        seconds=problem.background.seconds,
        mechanisms=files,
        headline=report.headline(results, blind),
        rows=report.rows(results),
        columns=_COLUMNS,
        notes=list(report.notes(config, problem, trained, results, blind)),
        glossary=report.glossary(problem, trained),
        panel={stage_name(c.mechanism, c.radius): c.leakage.members for c in results},
        figures=save_all(plots(problem, results, table), run.path / "figures"),
    )
    runner.listener.end("figures")
    return report.key_figures(results)


def _match_distances(trained: list[FittedMechanism], test: Samples, seed: int) -> None:
    """Scale the mechanisms of each radius so that they all move the test data equally far."""
    distances = {}
    for fitted in trained:
        if fitted.mechanism.sets_distance:
            moved = distance_moved(fitted.mechanism, fitted.mechanism.domain, test, 0)
            distances[fitted.radius] = matched_distance(moved, fitted.radius)
    for fitted in trained:
        fitted.mechanism.scale_to(test, distances.get(fitted.radius, fitted.radius), seed)


_COLUMNS = ["mechanism", "adversary", "radius", "w2", "type1", "type2", "accuracy"]
_MORE_COLUMNS = [
    *("type1_se", "type2_se", "accuracy_se", "balanced_accuracy"),
    *("best", "audited_bound", "epsilon"),
]
