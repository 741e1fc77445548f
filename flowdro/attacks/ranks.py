"""Moves that harm a ranking, along the directions that other attacks have found.

Two classes are mixed most cheaply where they meet: if both pass one score by a hair, every sample
that has moved is outranked by every moved one of the other class. No gradient leads there.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.result import AttackResult
from flowdro.metrics.auc import log_odds
from flowdro.problem.batched import spread

_STRETCHES = (0.5, 1.5, 2.5)
_LEVELS, _LONGEST, _HALVINGS = 5, 16.0, 18


def directions(results: Sequence[AttackResult]) -> Tensor | None:
    """Each sample as the first result that moves it leaves it, if the results keep all samples."""
    moves = [move for result in results for move in result.candidates[:1] or [result]]
    whole = [move for move in moves if len(move.moved) == len(move.cost)]
    if not whole:
        return None
    first = torch.stack([move.cost > 0 for move in whole]).int().argmax(dim=0)
    return torch.stack([move.moved for move in whole])[first, torch.arange(len(first))]


def stretched(evaluator: AttackEvaluator, points: Tensor) -> list[AttackResult]:
    """The moves to `points` at some other lengths."""
    domain = evaluator.target.domain

    def along(factor: float, rows: slice, x: Tensor, y: Tensor) -> Tensor:
        return domain.move(x, factor * domain.delta(x, points[rows].to(x)))

    return [evaluator.measure(partial(along, factor), strict=False) for factor in _STRETCHES]


def meetings(evaluator: AttackEvaluator, clean: AttackResult, points: Tensor) -> list[AttackResult]:
    """For some scores between the classes, the shortest moves toward `points` that pass each."""
    target, domain = evaluator.target, evaluator.target.domain
    label, outputs = clean.answers.label, clean.answers.outputs
    # A sample's own log-odds must fall. With two classes, those of one are minus the other's.
    signs = torch.tensor([-1.0, 1.0]) if outputs.shape[1] == 2 else torch.ones(outputs.shape[1])
    own = _own_log_odds(outputs, label)
    if outputs.shape[1] == 2:
        ends = -own[label == 0].median(), own[label == 1].median()
    else:
        ends = -own.median(), own.median()

    def passing(level: float, rows: slice, x: Tensor, y: Tensor) -> Tensor:
        delta, classes = domain.delta(x, points[rows].to(x)), label[rows]
        low, high = torch.zeros(len(x)), _LONGEST * (own[rows] >= level * signs[classes])

        def at(factors: Tensor) -> Tensor:
            return domain.move(x, spread(factors.to(x), x) * delta)

        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            reached = _own_log_odds(target.scores(at(middle)), classes)
            has_passed = reached < level * signs[classes]
            low, high = low.where(has_passed, middle), middle.where(has_passed, high)
        return at(high * (1 + 1e-4))

    levels = torch.linspace(ends[0], ends[1], _LEVELS + 4)[2:-2].tolist()
    return [evaluator.measure(partial(passing, level), strict=False) for level in levels]


def _own_log_odds(outputs: Tensor, label: Tensor) -> Tensor:
    every = [log_odds(outputs, each) for each in range(outputs.shape[1])]
    return torch.stack(every, dim=1).gather(1, label[:, None])[:, 0]
