"""The stages of a defence: training against each inner maximiser, fresh attacks, and the report."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from torch import nn

from flowdro.ambiguity.settings import AssessmentSettings
from flowdro.assessment.aim import aim
from flowdro.assessment.assess import assess_problem
from flowdro.assessment.result import Assessment
from flowdro.attacks.comparison import attacks_named
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.base.errors import InputError
from flowdro.base.files import write_text
from flowdro.datamodules.core.iteration import drawn, examples
from flowdro.defences.registry import DEFENCES
from flowdro.jobs.defend import report
from flowdro.jobs.defend.config import DefendConfig
from flowdro.jobs.defend.plots import plots
from flowdro.jobs.experiment.loading import load_problem
from flowdro.models.loading.weights import save_weights
from flowdro.models.wrappers import unwrapped
from flowdro.problem.budget import Budget
from flowdro.problem.preflight import make_objective, zero_gradient_share
from flowdro.problem.problem import Problem
from flowdro.reporting.style import save_all
from flowdro.runs.folder import RunFolder
from flowdro.training.adversarial import AdversarialTraining
from flowdro.training.blockwise_flow import fit_flow
from flowdro.training.config import EncoderConfig
from flowdro.training.lipschitz import fit_lipschitz
from flowdro.training.runner import FitRunner


@dataclass(frozen=True)
class DefendedModel:
    """The model that one defence has trained, and the seconds that it took."""

    defence: str
    model: nn.Module
    seconds: float


def prepare(config: DefendConfig, runner: FitRunner) -> Problem:
    """The model from which every defence starts, and its data."""
    attacks_named(config.evaluation.methods)
    objective = config.objective or "risk"
    problem = load_problem(
        config, runner, objective=objective, flow=config.flow, encoder=EncoderConfig()
    )
    own = [name for name in config.defences if DEFENCES[name].own_network]
    if own and not problem.schema.classes:
        raise InputError(f"the defence {own[0]} is for classifiers. Leave it out.")
    if len(own) < len(config.defences):
        training_of(config, problem).check(config.trainer.devices)
    return replace(problem, test=drawn(problem.test, config.evaluation.samples))


def train(config: DefendConfig, problem: Problem, runner: FitRunner) -> list[DefendedModel]:
    """A model for each defence."""
    training, schema = training_of(config, problem), problem.schema

    def fit(name: str, radius: float) -> tuple[nn.Module, float]:
        if DEFENCES[name].own_network:
            return fit_lipschitz(
                training.train, schema, radius, config.lipschitz, runner, config.seed
            )
        return training.fit(name, radius, runner)

    return [DefendedModel(name, *fit(name, config.radius_of(name))) for name in config.defences]


def conclude(
    config: DefendConfig,
    problem: Problem,
    models: list[DefendedModel],
    runner: FitRunner,
    run: RunFolder,
) -> dict[str, float]:
    """Save each model, attack it afresh, record the results, and return the key figures."""
    for each in models:
        path = run.path / "weights" / f"{each.defence}.safetensors"
        save_weights(unwrapped(each.model), path, _origin(config, each))
    defended = [
        result for each in models for result in _attacked(config, problem, each, runner, run)
    ]
    table = pd.concat([result.table for result in defended], ignore_index=True)
    write_text(run.path / "results.csv", table.to_csv(index=False, lineterminator="\n"))

    runner.listener.begin("figures")
    start = AttackEvaluator(
        problem.target, problem.objective, problem.test, config.evaluation
    ).clean()
    furthest = [result for result in defended if result.radius == config.attack_radii[-1]]
    run.update(
        seconds=problem.background.seconds | {each.defence: each.seconds for each in models},
        headline=report.headline(furthest),
        notes=report.notes(config, problem, start, furthest),
        rows=report.rows(defended),
        glossary=report.glossary(problem, furthest),
        figures=save_all(plots(problem, furthest, table), run.path / "figures"),
    )
    runner.listener.end("figures")
    return report.key_figures(defended)


def training_of(config: DefendConfig, problem: Problem) -> AdversarialTraining:
    """The training that every defence gets."""
    return AdversarialTraining(
        problem.network, problem.frozen, problem.train, config.robust, config.seed
    )


def judge(
    config: DefendConfig,
    problem: Problem,
    model: nn.Module,
    name: str,
    runner: FitRunner,
    folder: Path | None = None,
) -> Assessment:
    """A trained model under attacks that it has never met: a new flow, and the other methods.

    Args:
        problem: That of the model before its robust training.
        name: What the names of its stages start with.
    """
    target = replace(problem.network, model=model)
    goal = make_objective("risk", target, *examples(problem.train, 256, target.device))
    # The flow is calibrated on the samples that it attacks.
    problem = replace(problem, target=target, objective=goal, val=problem.test)
    by_risk = config.objective == "risk" or not problem.classes
    problem, metric = aim(problem, "risk" if by_risk else "accuracy", objective=config.objective)
    flows = {}
    for budget in map(Budget, config.attack_radii):
        stage = f"{name}-{budget.name}"
        flow, _ = fit_flow(problem, budget, config.flow, runner, seed=config.seed, name=stage)
        flows[budget] = {"flow": flow}
    settings = AssessmentSettings(
        list(flows),
        shifts=["any"],
        flows=flows,
        methods=config.evaluation.chosen_methods,
        evaluation=config.evaluation,
        certificate=config.certificate,
        folder=folder,
        stage=f"{name}-",
    )
    return assess_problem(problem, metric, settings, runner.listener)


def _origin(config: DefendConfig, defended: DefendedModel) -> dict[str, str | float]:
    radius = config.radius_of(defended.defence) if DEFENCES[defended.defence].moves else 0.0
    return {"defence": defended.defence, "train_radius": radius}


def _attacked(
    config: DefendConfig,
    problem: Problem,
    defended: DefendedModel,
    runner: FitRunner,
    run: RunFolder,
) -> Iterator[report.DefenceResult]:
    defence = defended.defence
    result = judge(config, problem, defended.model, defence, runner, run.path / "outcomes")
    target, details = result.problem.target, result.worst_shifts["any"].details
    dead = zero_gradient_share(target, *examples(problem.test, 256, target.device))
    origin = _origin(config, defended) | {"train_seconds": defended.seconds}
    for budget, comparison in details.comparisons.items():
        table = comparison.table.assign(**origin)[[*origin, *comparison.table]]
        name = f"{defence}-{budget.name}"
        yield report.DefenceResult(defence, name, comparison, table, dead, details.bracket)
