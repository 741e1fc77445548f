"""Judging a model that was trained to be robust, by attacks that it has never met."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from flowdro.attacks.comparison import Comparison, compare, with_black_box
from flowdro.attacks.config import EvaluationConfig
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.bounds.config import CertificateConfig
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.samples import Samples
from flowdro.flows.config import FlowConfig
from flowdro.jobs.experiment.bracket import Bracket
from flowdro.problem.budget import Budget
from flowdro.problem.preflight import make_objective
from flowdro.problem.problem import Problem
from flowdro.training.blockwise_flow import fit_flow
from flowdro.training.runner import FitRunner


@dataclass(frozen=True)
class AdaptiveEvaluation:
    """Gives every model the same attacks on the same `test` samples.

    Attributes:
        problem: That of the model before its robust training.
        objective: The name of what the attacks maximise.
    """

    problem: Problem
    test: Samples
    objective: str
    flow: FlowConfig
    evaluation: EvaluationConfig
    runner: FitRunner
    seed: int
    certificate: CertificateConfig
    is_table: bool

    def judge(
        self, model: nn.Module, radius: float, name: str, folder: Path
    ) -> tuple[Comparison, Bracket]:
        """The result of a new flow, each other method and a certificate on the frozen `model`.

        Models compare only at one distance, so every method gets the radius itself, and the flow
        is scaled to it on the samples that it attacks.
        """
        target, runner = replace(self.problem.target, model=model), self.runner
        x, y = examples(self.problem.train, 256, target.device)
        objective = make_objective(self.objective, target, x, y)
        problem = replace(self.problem, target=target, objective=objective, val=self.test)
        flow, _ = fit_flow(problem, Budget(radius), self.flow, runner, seed=self.seed, name=name)
        evaluator = AttackEvaluator(
            target, objective, self.test, self.evaluation, runner.listener, name
        )
        methods = with_black_box(self.evaluation.methods, evaluator, self.is_table)
        found = compare(evaluator, {"flow": flow}, radius, folder, methods=methods, exact=True)
        bracket = Bracket.find(evaluator, found.mistake_costs(), radius, self.certificate, folder)
        certification = bracket.certification
        return certification.added_to(found, evaluator) if certification else found, bracket
