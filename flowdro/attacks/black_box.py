"""The attack that needs only a model's predictions."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from flowdro.attacks.base import Attack
from flowdro.attacks.candidates import minimum_norm_result
from flowdro.attacks.column_moves import ColumnMoves
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.queries import FiniteDifferences
from flowdro.attacks.query_search import QuerySearch, round_shares
from flowdro.attacks.refine import Refinement
from flowdro.attacks.result import AttackResult
from flowdro.datamodules.core.iteration import examples
from flowdro.problem.allocation import allocate_budget
from flowdro.problem.losses import ClassLoss
from flowdro.problem.objectives import Error
from flowdro.storage import Tensors

# For the risk, each row is searched within these multiples of the radius.
_LEVELS = (0.5, 0.9, 1.4, 2.2, 3.5, 6.0)
_OTHERS = 32


class BlackBox(Attack):
    """Maximises Σ value(xᵢ + δᵢ) subject to Σ‖δᵢ‖² ≤ n·r², as `Refinement` does, by queries.

    A smooth model is followed by finite differences. Rows of features are also searched one column
    at a time, among the thresholds of the model's trees where those can be read.

    References:
        Kantchelian, Tygar and Joseph (2016), Evasion and Hardening of Tree Ensemble Classifiers.
        Chen, Jordan and Wainwright (2020), HopSkipJumpAttack: A Query-Efficient Decision-Based
        Attack.

    Example:
        >>> import flowdro, numpy as np
        >>> x = np.array([[-1.0], [0.1], [0.3], [2.0]])
        >>> table = flowdro.evaluate(lambda x: x[:, 0] > 0, (x, [0, 1, 1, 1]), radius=0.2)
        >>> table.set_index("method")["accuracy"].to_dict()
        {'clean': 1.0, 'black-box': 0.5}
    """

    label, colour = "black-box", "#117733"
    description = "A search that uses only the model's predictions, on one budget for all rows."
    needs_gradients = False

    @torch.no_grad()
    def run(self, evaluator: AttackEvaluator, radius: float) -> AttackResult:
        target, steps = evaluator.target, evaluator.config.steps
        others = examples(evaluator.samples, _OTHERS, target.device)[0]
        moves = ColumnMoves(target, others) if len(target.domain.shape) == 1 else None
        smooth = None
        if (moves is None or moves.thresholds is None) and not target.domain.frozen.all():
            smooth = FiniteDifferences(target, radius / 4, target.loss, target.domain)
        if moves is not None and not moves.numeric + moves.switches:
            moves = None
        if isinstance(evaluator.objective, Error):

            def search(loss: ClassLoss, x: Tensor, y: Tensor) -> Tensor:
                return QuerySearch(target, loss, x, y, radius, steps).run(moves, smooth, others)

            return minimum_norm_result(evaluator, evaluator.objective.loss, search, radius)
        results = [evaluator.clean()] if moves is None else [_by_levels(evaluator, moves, radius)]
        if smooth is not None:
            config = replace(evaluator.config, steps=math.ceil(steps / 4))
            by_differences = replace(evaluator, target=smooth, config=config)
            results.append(Refinement().run(by_differences, radius))
        best = max(results, key=evaluator.attained).timed_as(*results)
        candidates = tuple(each for result in results for each in result.candidates)
        return replace(best, candidates=candidates)


def _by_levels(evaluator: AttackEvaluator, moves: ColumnMoves, radius: float) -> AttackResult:
    """Find each row's greatest loss within a few distances, and share the budget among those."""
    seconds, search = evaluator.progress.seconds, partial(_levels, evaluator, moves, radius)
    parts = [part for _, part in evaluator.each_batch(search)]
    states, costs, values = (torch.cat([p[k] for p in parts]) for k in ("state", "cost", "value"))
    choice = allocate_budget(costs, evaluator.weighted(values), radius**2)
    chosen = states[torch.arange(len(states)), choice]
    seconds = evaluator.progress.seconds - seconds

    def measured(points: Tensor) -> AttackResult:
        return evaluator.measure(lambda rows, x, y: points[rows].to(x))

    levels = tuple(measured(points) for points in states.unbind(dim=1)[1:])
    return replace(measured(chosen), seconds=seconds, candidates=levels)


def _levels(
    evaluator: AttackEvaluator, moves: ColumnMoves, radius: float, rows: slice, x: Tensor, y: Tensor
) -> Tensors:
    target, objective = evaluator.target, evaluator.objective
    allowed = (radius * x.new_tensor([0, *_LEVELS])).square().expand(len(x), -1)
    states, costs = x[:, None].repeat(1, allowed.shape[1], 1), torch.zeros_like(allowed)
    values = objective.value(target.output(x), y)[:, None].repeat(1, allowed.shape[1])
    # A state whose neighbours were all tried in vain is not tried again.
    stale = torch.zeros_like(allowed)
    for turn in range(moves.turns * math.ceil(evaluator.config.steps / 10)):
        searched = allowed * (stale < moves.turns)
        at, cost, value = moves.neighbours(
            x,
            states,
            searched,
            round_shares(turn),
            turn,
            lambda out, row: objective.value(out, y[row]),
        )
        cost, value = cost.flatten(1)[:, None], value.flatten(1)[:, None]
        best, index = value.where(cost <= allowed[..., None] * 1.001, -math.inf).max(dim=2)
        better = best > values
        states = torch.where(better[..., None], at(index), states)
        costs, values = cost[:, 0].gather(1, index).where(better, costs), best.maximum(values)
        stale = (stale + 1) * ~better
    return {"state": states, "cost": costs, "value": values}
