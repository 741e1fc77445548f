"""The minimum-norm attack: each sample's nearest adversarial example."""

import math

import torch
from torch import Tensor

from flowdro.problem.batched import choose, dot, norm, spread
from flowdro.problem.domain import Limits
from flowdro.problem.losses import ClassLoss
from flowdro.problem.model import TargetModel

# Each round's (target classes, steps as a multiple of the attack's, first shrinkage).
_ROUNDS = ((9, 0.1, 0.3), (3, 0.5, 0.4), (1, 3.5, 0.7))
# The last shrinkage of a sample that has met no other class. Its margin has a local maximum
# nearby, to which a strong one would lead back.
_GENTLE = 0.2


def min_norm_attack(
    target: TargetModel,
    loss: ClassLoss,
    x: Tensor,
    y: Tensor,
    radius: float,
    *,
    steps: int,
    hint: Tensor | None = None,
    others: Tensor | None = None,
) -> Tensor:
    """The shortest δ found for which x + δ is misclassified, or zero if none is.

    Each step shrinks δ, and projects it just past the boundary with one target class as the
    gradient predicts it. The nearest class is often not the likeliest, so many get a few steps, and
    the nearest go on. Strong shrinking, which anneals to none, leads out of local minima.

    Args:
        radius: A typical distance. No step is much longer than it, or than δ.
        hint: One more δ to start from, where it is misclassified.
        others: Samples of several classes. Where gradients lead nowhere, the search starts from
            the nearest of these that is misclassified.

    References:
        Croce and Hein (2020), Minimally Distorted Adversarial Examples with a Fast Adaptive
        Boundary Attack.
    """
    search = _Search(target, loss, x, y, radius)
    margins, rows = loss.margins(target.output(x), y), torch.arange(len(x), device=x.device)
    classes = margins.topk(min(_ROUNDS[0][0], margins.shape[1] - 1)).indices
    starts, estimates = [torch.zeros_like(x)] * classes.shape[1], None
    for count, share, shrinkage in _ROUNDS:
        if estimates is not None:
            nearest = estimates.topk(min(count, len(starts)), largest=False).indices
            classes, stacked = classes.gather(1, nearest), torch.stack(starts, dim=1)
            starts = [stacked[rows, column] for column in nearest.T]
        most = x.new_full((len(x),), shrinkage)
        if count == 1:
            most.masked_fill_(search.length.isinf(), _GENTLE)
            start, wrong = search.restart(starts[0], classes[:, 0], hint, others)
            starts, classes = [start], wrong[:, None]
        found = [
            search.run(start, wrong, math.ceil(share * steps) + 1, most)
            for start, wrong in zip(starts, classes.T, strict=True)
        ]
        starts, estimates = [each[0] for each in found], torch.stack([e for _, e in found], dim=1)
    return search.best


class _Search:
    """The shortest adversarial example so far, of whichever class."""

    def __init__(
        self, target: TargetModel, loss: ClassLoss, x: Tensor, y: Tensor, radius: float
    ) -> None:
        self.target, self.loss, self.x, self.y, self.radius = target, loss, x, y, radius
        self.limits = target.domain.limits(x)
        self.best, self.length = torch.zeros_like(x), x.new_full((len(x),), math.inf)

    def offer(self, delta: Tensor, output: Tensor) -> Tensor:
        """Keep `delta` where it is a shorter adversarial example, and return where that is."""
        is_wrong = self.loss.margin(output, self.y) > self.loss.clearance(output)
        length = norm(delta)
        better = is_wrong & (length < self.length)
        self.best, self.length = choose(better, delta, self.best), length.where(better, self.length)
        return better

    def restart(
        self, start: Tensor, wrong: Tensor, hint: Tensor | None, others: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The start and the target class, or those of a nearer adversarial example on offer."""
        domain, lost = self.target.domain, self.length.isinf()
        offers = [] if hint is None else [hint]
        if others is not None and lost.any():
            offers += [spread(lost, self.x) * domain.delta(self.x, other) for other in others]
        for delta in map(self.limits.clamp, offers):
            output = self.target.output(domain.move(self.x, delta))
            better = self.offer(delta, output)
            start = choose(better, delta, start)
            wrong = self.loss.predict(output).where(better, wrong)
        return start, wrong

    def run(self, delta: Tensor, wrong: Tensor, steps: int, most: Tensor) -> tuple[Tensor, Tensor]:
        """The visited δ that puts the class `wrong` nearest, and that estimate of its distance."""
        score = self.loss.towards(self.y, wrong)
        nearest, least = delta, torch.full_like(self.length, math.inf)
        for index in range(steps):
            output, gradient = self.target.value_and_grad(self.x, delta, score)
            self.offer(delta, output)
            margin, length = score(output), norm(delta)
            slope = norm(self.limits.free(delta, gradient)).clamp(min=1e-18)
            # A boundary ahead is usually further than it looks, and one behind nearer.
            estimate = length - margin * torch.where(margin < 0, 1.5, 0.7) / slope
            estimate = estimate.where(length > 0, math.inf)
            nearest, least = choose(estimate < least, delta, nearest), least.fmin(estimate)
            decay = (1 + math.cos(math.pi * min(1.15 * index / steps, 1))) / 2
            overshoot = 2 * self.loss.clearance(output) + (0.002 + 0.1 * decay) * length * slope
            level = dot(gradient, delta) - margin + overshoot
            longest = 2 * length.clamp(min=self.radius)
            shrunk = delta * spread(1 - most * decay, delta)
            delta = _project(shrunk, gradient, level, longest, self.limits)
        return nearest, least


def _project(
    delta: Tensor, gradient: Tensor, level: Tensor, longest: Tensor, limits: Limits
) -> Tensor:
    """Move along the gradient, within the limits, until ⟨gradient, delta⟩ = level.

    Clamping makes that product piecewise linear in the distance moved, which two rounds of
    Newton's method all but solve. None goes beyond `longest`, in case the gradient is tiny.
    """
    for _ in range(2):
        gap = level - dot(gradient, delta)
        free = limits.free(delta, gradient * spread(gap.sign(), delta))
        slope = norm(free).clamp(min=1e-18)
        distance = torch.minimum(gap.abs() / slope, longest)
        delta = limits.clamp(torch.addcmul(delta, free, spread(distance / slope, delta)))
    return delta
