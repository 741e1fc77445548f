"""What each objective asks of a guided flow: how far to step, and what a point falls short by."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from flowdro.problem.batched import dot, norm, spread
from flowdro.problem.budget import Budget
from flowdro.problem.constraints import Constraint, constraints_for
from flowdro.problem.losses import ClassLoss, Loss
from flowdro.problem.model import TargetModel


@dataclass(frozen=True)
class Point:
    """A δ that was visited, the model's output there, and the score that is being climbed.

    Only `delta` may have a graph. `gradient` is that of the score, or an earlier point's.
    """

    delta: Tensor
    output: Tensor
    score: Tensor
    gradient: Tensor

    def linearised(self) -> Tensor:
        """The score, differentiable in δ through `gradient`, so with no second derivative."""
        return self.score + dot(self.gradient, self.delta - self.delta.detach())


@dataclass(frozen=True)
class Guidance(ABC):
    """The rules for one objective. A sample maximises value − `multiplier`·‖δ‖².

    Attributes:
        scale: A typical distance.
    """

    loss: Loss
    multiplier: Tensor
    scale: Tensor

    @abstractmethod
    def value(self, output: Tensor, y: Tensor) -> Tensor:
        """What a point is worth."""

    @abstractmethod
    def length(self, step: int, point: Point, shrunk: Tensor, direction: Tensor) -> Tensor:
        """How far an untrained flow goes along the unit `direction`, from the `shrunk` δ."""

    @abstractmethod
    def shortfall(self, point: Point) -> Tensor:
        """What training minimises at each point: a number near 1, with a graph through δ."""

    @abstractmethod
    def expected(self, margins: Tensor) -> Tensor:
        """`judged` for each target class, as its margin in typical units foretells it."""

    @abstractmethod
    def attention(self, first: Point, last: Point, y: Tensor) -> Tensor:
        """How much training should heed each sample: most if it is worth moving, or nearly."""

    def judged(self, last: Point) -> Tensor:
        """How badly the chosen target class has turned out."""
        return self.shortfall(last).detach()

    def finish(self, last: Point, visit: Callable[[Tensor], Point]) -> list[Point]:
        """More points to choose from, at which the model is run without a gradient."""
        return []


class RiskGuidance(Guidance):
    """Steps towards the fixed point δ = g / 2λ."""

    def value(self, output: Tensor, y: Tensor) -> Tensor:
        return self.loss(output, y)

    def length(self, step: int, point: Point, shrunk: Tensor, direction: Tensor) -> Tensor:
        return (SHRINKAGE if step else 1) * dot(point.gradient, direction) / (2 * self.multiplier)

    def shortfall(self, point: Point) -> Tensor:
        lagrangian = point.linearised() / self.multiplier - dot(point.delta, point.delta)
        return -lagrangian / self.scale**2

    def expected(self, margins: Tensor) -> Tensor:
        return -margins

    def attention(self, first: Point, last: Point, y: Tensor) -> Tensor:
        gain = (self.value(last.output, y) - self.value(first.output, y)) / self.multiplier
        return (gain > 0.7 * norm(last.delta.detach()).square()) + 0.05

    def judged(self, last: Point) -> Tensor:
        return super().judged(last) / 2


class ErrorGuidance(Guidance):
    """Steps just past the linearised decision boundary, and ends with a secant search for it."""

    loss: ClassLoss

    def value(self, output: Tensor, y: Tensor) -> Tensor:
        return (self.loss.margin(output, y) > self.loss.clearance(output)).float()

    def length(self, step: int, point: Point, shrunk: Tensor, direction: Tensor) -> Tensor:
        gradient, size = point.gradient, norm(point.delta)
        slope = dot(gradient, direction).maximum(0.1 * norm(gradient)).clamp(min=1e-18)
        missing = -point.score - dot(gradient, shrunk - point.delta)
        return missing / slope + 0.1 * (size + point.score.abs() / slope)

    def shortfall(self, point: Point) -> Tensor:
        size, gap = norm(point.delta), -point.linearised() / _slope_along(point)
        # The estimate of the boundary's distance holds only near it, hence the second term.
        astray = (gap.square() + (0.03 * size.detach()).square() + 1e-12 * self.scale**2).sqrt()
        # Among a few features the boundary curves away, so to stop short would look cheapest.
        short = 8 * gap.clamp(min=0) if point.delta.ndim < 4 else 0
        return ((size + gap).clamp(min=0) + 0.3 * astray + short) / self.scale

    def expected(self, margins: Tensor) -> Tensor:
        return (-margins).clamp(min=0.01).log()

    def attention(self, first: Point, last: Point, y: Tensor) -> Tensor:
        distance, furthest = self.shortfall(last).detach(), self.multiplier.rsqrt() / self.scale
        heed = (torch.sigmoid(6 * (1.15 - distance / furthest)) + 0.05) * distance.minimum(furthest)
        return heed * (self.loss.margin(first.output, y) < 0)

    def judged(self, last: Point) -> Tensor:
        return super().judged(last).clamp(0.01, 100).log()

    def finish(self, last: Point, visit: Callable[[Tensor], Point]) -> list[Point]:
        points, factor = [last], torch.ones_like(last.score)
        slope = _slope_along(last) * norm(last.delta) + 1e-18
        for final in (False, True):
            point = points[-1]
            step = (2 * self.loss.clearance(point.output) - point.score) / slope
            # The last point must be misclassified, and one that falls short has no use.
            step = step + 0.003 + (0.15 * step.clamp(min=0) if final else 0)
            step = step.clamp(-factor / 2, factor)
            factor = factor + step
            points.append(visit(spread(factor, last.delta) * last.delta))
            secant = ((points[-1].score - point.score) / step).nan_to_num(0)
            slope = secant.clamp(slope / 3, 3 * slope)
        return points[1:]


# The share of δ that an untrained flow gives up at each step, and that of the last direction kept.
SHRINKAGE, MOMENTUM = 0.45, 0.4
GUIDANCE: dict[str, type[Guidance]] = {"risk": RiskGuidance, "error": ErrorGuidance}


def typical_slope(target: TargetModel, x: Tensor, y: Tensor) -> float:
    """The root-mean-square gradient of the score."""
    _, gradient = target.value_and_grad(x, torch.zeros_like(x), partial(target.loss.score, y=y))
    return max(norm(gradient).square().mean().sqrt().item(), 1e-12)


def guided_constraints(
    budget: Budget, blocks: int, objective: str, slope: float
) -> list[Constraint]:
    """Each block's constraint, with its multiplier near where it will settle."""
    if objective == "error":
        # An error is worth 1, so λ = 1/d² at the furthest sample that moves: near 1.5 radii.
        reach = 1.5 * budget.radius if budget.radius else (2 * max(budget.penalties)) ** 0.5
        slope = 4 / (3 * reach)
    return constraints_for(budget, blocks, slope)


def _slope_along(point: Point) -> Tensor:
    """The score's slope along δ, kept from vanishing."""
    delta = point.delta.detach()
    along = dot(point.gradient, delta) / norm(delta).clamp(min=1e-18)
    return along.maximum(0.3 * norm(point.gradient)).clamp(min=1e-18)
