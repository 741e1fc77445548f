"""Judging a model that was trained to be robust, by attacks that it has never met."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from flowdro.datamodules.samples import Samples
from flowdro.evaluation.arena import Arena
from flowdro.evaluation.comparison import compare
from flowdro.evaluation.config import EvaluationConfig
from flowdro.evaluation.outcome import Outcome
from flowdro.training.batches import examples
from flowdro.training.flows import Problem, fit_flow
from flowdro.training.workshop import Workshop
from flowdro.transport.config import Budget, FlowConfig
from flowdro.transport.probe import make_objective


@dataclass(frozen=True)
class Examiner:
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
    workshop: Workshop
    seed: int

    def attack(
        self, model: nn.Module, radius: float, name: str, folder: Path | None = None
    ) -> dict[str, Outcome]:
        """The outcome of a new flow and of each other method against the frozen `model`.

        Models compare only at one distance, so every method gets the radius itself, and the flow
        is scaled to it on the samples that it attacks.
        """
        target, workshop = replace(self.problem.target, model=model), self.workshop
        x, y = (part.to(target.device) for part in examples(self.problem.train, 256))
        objective = make_objective(self.objective, target, x, y)
        problem = replace(self.problem, target=target, objective=objective, val=self.test)
        flow, _ = fit_flow(problem, Budget(radius), self.flow, workshop, seed=self.seed, name=name)
        arena = Arena(target, objective, self.test, self.evaluation, workshop.watcher, name)
        return compare(arena, flow, radius, folder, exact=True)
