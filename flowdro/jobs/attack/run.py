"""The stages of an attack: the flows for each budget, the comparison, and the report."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import pandas as pd

from flowdro.api.worst_case import OWN_LOSS, FlowMetadata, WorstCase
from flowdro.attacks.comparison import attacks_named, compare, with_black_box
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.registry import ATTACKS, FLOWS
from flowdro.base.errors import InputError
from flowdro.base.files import write_text
from flowdro.base.imports import is_spec
from flowdro.base.text import as_text
from flowdro.datamodules.core.rules import suggested
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.jobs.attack import report
from flowdro.jobs.attack.config import AttackConfig
from flowdro.jobs.attack.headline import headline
from flowdro.jobs.attack.plots import draw_all
from flowdro.jobs.attack.reference import Reference, radius_in_words
from flowdro.jobs.attack.report import BudgetResult, TrainedFlow
from flowdro.jobs.attack.worst_found import WorstFound
from flowdro.jobs.attack.worst_rows import WorstRows, group_place
from flowdro.jobs.experiment.loading import load_problem
from flowdro.problem.budget import Budget
from flowdro.problem.estimator import Estimator
from flowdro.problem.losses import ClassLoss
from flowdro.problem.objectives import Error
from flowdro.problem.problem import Problem
from flowdro.reporting.summary import cell
from flowdro.runs.folder import SUGGESTED_RULES, RunFolder
from flowdro.training.blockwise_flow import check_budget, fit_flow
from flowdro.training.guided_flow import fit_guided_flow
from flowdro.training.runner import FitRunner

Trained = dict[Budget, dict[str, TrainedFlow]]


@dataclass(frozen=True)
class AttackExperiment(Problem):
    """With the budgets, which its `reference` may have decided."""

    budgets: Sequence[Budget] = ()
    reference: Reference | None = None


def prepare(config: AttackConfig, runner: FitRunner) -> AttackExperiment:
    """The model and its data, checked against every budget."""
    attacks = attacks_named(config.evaluation.methods).values()
    if not config.flows and all(attack.needs_flow for attack in attacks):
        raise InputError("no attack is left to run without a flow. Add to evaluation.methods.")
    problem = load_problem(
        config,
        runner,
        objective=config.objective,
        flow=config.flow,
        encoder=config.encoder,
        attacked=config.evaluation,
    )
    target = problem.target
    classifies, chosen = isinstance(target.loss, ClassLoss), config.chosen()
    if config.fail_under is not None and not classifies:
        raise InputError(
            "--fail_under judges an accuracy, and this is no classifier. Leave it out."
        )
    if not target.differentiable:
        has_default = config.evaluation.methods == ATTACKS.defaults()
        if config.penalty or not (has_default or any(not a.needs_gradients for a in attacks)):
            raise InputError(
                "the model has no gradient in the inputs that may move, so these attacks would all "
                "fail and it would look robust. Give a radius, and --evaluation.methods black-box."
            )
    if (
        isinstance(target, Estimator)
        and classifies
        and "objective" not in chosen.given + chosen.preset_keys
    ):
        # The run's config.yaml, which is written next, says so too.
        config.objective = "error"
        problem = replace(problem, objective=Error(target.loss, problem.objective.margin_scale))
    for name in config.groups if problem.rows else ():
        group_place(cast(TableRows, problem.rows), name)
    path, budgets = config.files().get("reference"), config.budgets
    reference = Reference.measure(path, problem) if path else None
    if reference and not (config.radius or config.penalty):
        budgets = [Budget(reference.radius)]
    for budget in budgets if target.differentiable else ():
        check_budget(problem, budget)
    shared = vars(problem)
    return AttackExperiment(**shared, budgets=budgets, reference=reference)


def train(config: AttackConfig, problem: AttackExperiment, runner: FitRunner) -> Trained:
    """Each flow for each budget."""
    loss = OWN_LOSS if is_spec(problem.background.loss) else problem.background.loss

    def fit(name: str, budget: Budget) -> TrainedFlow:
        guided = FLOWS[name].needs_gradients
        stage = "guided-" * guided + budget.name
        fitting = partial(fit_guided_flow, config=config.guided) if guided else fit_flow
        flow, seconds = fitting(problem, budget, config.flow, runner, seed=config.seed, name=stage)
        metadata = FlowMetadata(problem.schema, budget, config.objective, loss, config.encoder)
        return TrainedFlow(stage, WorstCase(flow, metadata), seconds)

    names = [name for name in FLOWS if name in config.flows and problem.target.differentiable]
    return {budget: {name: fit(name, budget) for name in names} for budget in problem.budgets}


def conclude(
    config: AttackConfig,
    problem: AttackExperiment,
    flows: Trained,
    runner: FitRunner,
    run: RunFolder,
) -> dict[str, float]:
    """Run every attack at each budget, record the results, and return the key figures."""
    every = [each for own in flows.values() for each in own.values()]
    for flow in every:
        flow.worst.save(run.path / flow.file)
    evaluator = AttackEvaluator(
        problem.target, problem.objective, problem.test, config.evaluation, runner.listener
    )
    if problem.rows is not None:
        evaluator = replace(evaluator, kept_values=sys.maxsize)
    methods = with_black_box(config.evaluation.methods, evaluator, problem.rows is not None)
    found, folder = [], run.path / "outcomes"
    for budget, own in flows.items():
        maps = {name: each.worst for name, each in own.items()}
        staged, exact = replace(evaluator, stage=budget.name), config.match == "radius"
        comparison = compare(
            staged, maps, budget.radius, folder / budget.name, methods=methods, exact=exact
        )
        found.append(BudgetResult(budget.name, own, comparison))
    worst = WorstFound.of(evaluator, found, config.certificate, folder)
    found = worst.found

    table = pd.concat([each.table for each in found], ignore_index=True)
    files, shown, notes = {"results.csv": table}, {}, list[str]()
    if worst.curve is not None:
        files["radius_curve.csv"] = worst.curve
    if problem.rows is not None and (result := worst.result(evaluator)) is not None:
        rows = WorstRows(problem.rows, evaluator, found[-1].comparison.results["clean"], result)
        files |= {"worst_rows.csv": rows.table(), "moved_columns.csv": _as_text(rows.columns)}
        shown["Which columns moved"] = rows.shown_columns()
        if config.groups:
            files["groups.csv"] = _as_text(groups := rows.groups(config.groups))
            shown["By group"] = [
                {k: cell(k, str(v)) if k not in ("column", "group") else v for k, v in row.items()}
                for row in groups.head(40).to_dict("records")
            ]
        notes += rows.notes(problem.background.observed, config.columns is not None)
        if config.columns is None:
            write_text(
                run.path / SUGGESTED_RULES,
                suggested(rows.rows.columns, problem.background.observed),
            )
    for file, content in files.items():
        write_text(run.path / file, content.to_csv(index=False, lineterminator="\n"))

    last, reference = found[-1].comparison, problem.reference
    notes += reference.notes() if reference else radius_in_words(problem, last.distance)
    marked = reference.shift.distance if reference else 0.0
    runner.listener.begin("figures")
    run.update(
        seconds=problem.background.seconds | {flow.stage: flow.seconds for flow in every},
        flows={flow.file: flow.worst.radius for flow in every if not flow.worst.guided},
        radii=[budget.radius for budget in flows],
        guided_flows={flow.file: flow.worst.radius for flow in every if flow.worst.guided},
        accuracy=worst.accuracies(),
        reference=reference and reference.shift._asdict(),
        headline=headline(problem, last, worst.mistakes),
        notes=report.notes(config, problem, found, [*notes, *worst.bracket.notes()]),
        columns=report.columns(problem, table),
        tables=shown,
        glossary=last.glossary() | worst.bracket.glossary() | report.glossary(problem),
        figures=draw_all(problem, found[-1], table, worst.curve, run.path / "figures", marked),
    )
    runner.listener.end("figures")
    return report.key_figures(found)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(lambda value: as_text(value) if isinstance(value, str) else value)
