"""One block of a guided flow: a few gradient steps, with learned corrections."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flowdro.flows.base import LabelEmbedding
from flowdro.flows.guidance import MOMENTUM, SHRINKAGE, Guidance, Point
from flowdro.flows.guided_field import GuidedField
from flowdro.problem.batched import choose, dot, norm, spread, unit
from flowdro.problem.domain import Limits
from flowdro.problem.losses import ClassLoss, CrossEntropy
from flowdro.problem.model import TargetModel


@dataclass(frozen=True)
class Trace:
    """A batch's trajectory through one block.

    Attributes:
        points: The start, and the point after each solver step.
        end: The last δ.
        expected: What the field expected of each sample's target class, if it chose one.
    """

    points: list[Point]
    end: Tensor
    expected: Tensor | None

    def loss(self, guidance: Guidance, y: Tensor) -> Tensor:
        """The shortfall of every step, mostly on the samples that are worth moving, or nearly so.

        A loss on the last point alone misleads, since the gradients that later steps read would
        change with the earlier steps, and they enter detached.
        """
        first, *later = self.points
        weights = guidance.attention(first, later[-1], y)
        weights = weights / weights.sum().clamp(min=1e-6)
        loss = (weights * sum(map(guidance.shortfall, later))).sum()
        if self.expected is not None and self.expected.requires_grad:
            judged = guidance.judged(later[-1])
            misses = F.smooth_l1_loss(self.expected, judged, reduction="none", beta=0.2)
            loss = loss + 3 * (misses * (weights > 0)).mean()
        return loss


class GuidedBlock(nn.Module):
    """δ ← (1 − ρ)·δ + s·v, where v is the gradient with momentum and learned corrections.

    The field also changes ρ and the length s, which the objective's `Guidance` proposes.

    Attributes:
        multiplier: The Lagrange multiplier λ.
        scale: A typical distance.
        slope: A typical length of the gradient.
    """

    multiplier: Tensor
    scale: Tensor
    slope: Tensor

    def __init__(
        self, target: TargetModel, labels: LabelEmbedding, objective: str, steps: int, width: int
    ) -> None:
        super().__init__()
        # The user's own loss for the risk need not rise with any one class's margin.
        targeted = objective == "error" or isinstance(target.loss, CrossEntropy)
        classes = labels.width if targeted else 0
        self.field = GuidedField(target.domain.shape, classes, steps, width)
        self.steps = steps
        for name in ("multiplier", "scale", "slope"):
            self.register_buffer(name, torch.tensor(1.0))

    def adapt(self, multiplier: Tensor, distance: float, slope: float) -> None:
        """Take the units in which the field reads, so that it works with numbers near 1."""
        self.multiplier.copy_(multiplier)
        self.scale.fill_(distance)
        self.slope.fill_(slope)

    def trace(
        self,
        target: TargetModel,
        guidance: Guidance,
        x: Tensor,
        y: Tensor,
        mode: Literal["apply", "learn", "quick"] = "apply",
        check: bool = True,
    ) -> Trace:
        """Integrate the block, and return its trajectory.

        Args:
            mode: To `learn`, it tries other classes too, and ends with one more gradient. A `quick`
                trace is for another's training step: it does not run the model at its last δ.
            check: In `apply`, refuse values that are not finite, which waits for the device.
        """
        check = check and mode == "apply"
        limits, aim = target.domain.limits(x), _Aim(self, guidance, y, learning=mode == "learn")
        standard, points = target.domain.standardise(x), []
        delta = previous = torch.zeros_like(x)
        for step in range(self.steps + 1 if aim.learning else self.steps):
            output, gradient = target.value_and_grad(x, delta.detach(), aim, check=check)
            points.append(Point(delta, output, aim(output), gradient))
            if step < self.steps:
                here = replace(points[-1], delta=delta.detach())
                delta, previous = self.advance(
                    step, guidance, here, previous, standard, limits, aim
                )
        if mode == "apply":
            output = target.output(target.domain.move(x, delta))
            points.append(Point(delta, output, aim(output), points[-1].gradient))
        return Trace(points, delta.detach(), aim.expected)

    def advance(
        self,
        step: int,
        guidance: Guidance,
        point: Point,
        previous: Tensor,
        x: Tensor,
        limits: Limits,
        aim: "_Aim",
    ) -> tuple[Tensor, Tensor]:
        """The next δ, and the unit gradient here, which is the next step's `previous`."""
        delta, free = point.delta, limits.free(point.delta, point.gradient)
        uphill, size = unit(free), norm(delta)
        slope, along = dot(free, uphill).clamp(min=1e-18), unit(delta)
        gap = -point.score / slope
        lengths = [gap / self.scale, size / self.scale, gap / (size + 0.1 * self.scale)]
        lengths += [slope / self.slope, slope / (2 * self.multiplier * self.scale)]
        readings = [*map(_squashed, lengths), dot(uphill, along), dot(uphill, previous)]
        momentum, keep, longer, further, usual = self.field.gains(step, torch.stack(readings, 1))

        direction = uphill + spread(MOMENTUM + momentum, x) * previous
        root = math.sqrt(x[0].numel())
        views = (2 * x - 0.5, root * unit(point.gradient), root * along)
        direction = self.field.corrected(step, direction, views)
        direction = direction + self.field.template(aim.y, aim.wrong, usual + 1 / (step + 1))
        shrunk = delta * spread(1 - SHRINKAGE + keep, x)
        direction = limits.free(shrunk.detach(), direction)
        # Where there is no gradient this is zero, and `unit` would have no finite derivative.
        direction = direction / spread(norm(direction).clamp(min=1e-3), x)
        length = guidance.length(step, point, shrunk, direction)
        length = length * longer.exp() + 0.3 * further * (size + length.detach().abs())
        longest = 4 * size.clamp(min=self.scale)
        length = length.clamp(-longest, longest)
        return limits.pass_inside(shrunk + spread(length, x) * direction), uphill


class _Aim:
    """The score to climb. For a classifier, the first output decides each sample's target class."""

    def __init__(self, block: GuidedBlock, guidance: Guidance, y: Tensor, learning: bool) -> None:
        self.block, self.guidance, self.y, self.learning = block, guidance, y, learning
        self.wrong: Tensor | None = None
        self.expected: Tensor | None = None

    def __call__(self, output: Tensor) -> Tensor:
        block, loss = self.block, self.guidance.loss
        if not (block.field.classes and isinstance(loss, ClassLoss)):
            return loss.score(output, self.y)
        if self.wrong is None:
            margins = loss.margins(output.detach(), self.y) / (block.slope * block.scale)
            with torch.set_grad_enabled(self.learning):
                expected = self.guidance.expected(margins)
                expected = expected + block.field.preferences(margins.asinh(), self.y)
                noise = 0.15 * torch.randn_like(margins) if self.learning else 0
                self.wrong = (expected.detach() + noise).argmin(dim=1)
                self.expected = expected.gather(1, self.wrong[:, None])[:, 0]
        return loss.towards(self.y, self.wrong)(output)


@torch.no_grad()
def best_point(guidance: Guidance, points: list[Point], y: Tensor) -> Point:
    """For each sample, the point of most value − λ‖δ‖². Its `score` is that Lagrangian."""
    delta, output, most = points[0].delta, points[0].output, guidance.value(points[0].output, y)
    for point in points[1:]:
        cost = guidance.multiplier * dot(point.delta, point.delta)
        worth = guidance.value(point.output, y) - cost
        better = worth > most
        delta, output = choose(better, point.delta, delta), choose(better, point.output, output)
        most = worth.where(better, most)
    return Point(delta, output, most, points[-1].gradient)


def _squashed(ratio: Tensor) -> Tensor:
    return ratio.clamp(-1e3, 1e3).asinh()
