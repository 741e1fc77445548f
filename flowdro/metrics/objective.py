"""What attacks maximise in order to harm a metric."""

from flowdro.metrics.base import Answers, Metric
from flowdro.problem.losses import Loss
from flowdro.problem.objectives import AttackObjective, Error, Risk
from flowdro.problem.problem import Problem


def objective_for(metric: Metric, problem: Problem, clean: Answers) -> AttackObjective:
    """The error for a metric of the predictions, and otherwise the risk of its surrogate."""
    loss, scale = problem.target.loss, problem.objective.margin_scale
    if metric.reads == "predictions":
        return Error(loss, scale)
    return Risk(metric.surrogate(clean) or loss, scale)


def is_aimed_at(objective: AttackObjective, wanted: AttackObjective) -> bool:
    """Whether the two rank all moves alike."""
    return objective.name == wanted.name and _kind(objective.loss) == _kind(wanted.loss)


def _kind(loss: Loss) -> tuple[type, object]:
    return type(loss), getattr(loss, "power", None)
