"""From the moves that attacks have found for each sample to the worst case within the radius."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.result import AttackResult
from flowdro.metrics.accuracy import Accuracy
from flowdro.metrics.base import Metric
from flowdro.metrics.options import Options
from flowdro.problem.losses import ClassLoss, TargetClass

# (the loss whose margin is to turn positive, x, y) -> the nearest points at which it does
NearestSearch = Callable[[ClassLoss, Tensor, Tensor], Tensor]


class Candidates:
    """Every feasible move that some results hold, of which each sample may take any one.

    Args:
        starts: Further moves, which do most harm where many samples take them together.

    Attributes:
        results: The clean one, and then each move.
    """

    def __init__(
        self,
        metric: Metric,
        weights: Tensor | None,
        clean: AttackResult,
        results: Iterable[AttackResult],
        starts: Sequence[AttackResult] = (),
    ) -> None:
        moves = [move for result in results for move in (result, *result.candidates)]
        usable = [move for move in moves if move.feasible_cost.isfinite().any()] + [*starts]
        self.results = [clean, *usable]
        costs = [torch.zeros_like(clean.cost), *(move.feasible_cost for move in usable)]
        answers = [result.answers for result in self.results]
        self.options = Options(metric, answers, torch.stack(costs, dim=1), weights, len(starts))

    def worst(self, radius: float) -> AttackResult:
        """The most harmful choice among them, within the radius."""
        return AttackResult.chosen(self.results, self.options.choice(radius))


def minimum_norm_result(
    evaluator: AttackEvaluator, loss: ClassLoss, search: NearestSearch, radius: float
) -> AttackResult:
    """Find each sample's nearest adversarial example, and allocate the budget among those.

    Where it matters to the metric which class is predicted, the nearest of each such class is
    sought too.
    """
    metric = evaluator.metric if evaluator.metric.reads == "predictions" else Accuracy("accuracy")

    def nearest(aim: ClassLoss) -> AttackResult:
        return evaluator.measure(lambda rows, x, y: search(aim, x, y))

    found = [nearest(aim) for aim in [loss, *map(TargetClass, metric.target_classes())]]
    worst = Candidates(metric, evaluator.weights, evaluator.clean(), found).worst(radius)
    return replace(worst.timed_as(*found), candidates=tuple(found))
