"""What a model is trained against: each opponent moves a batch within a W₂ radius.

They run at every step of the training, so they take very few gradient steps and keep the last.
None of them is strong enough to judge a finished model.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from flowdro.transport.batched import norm, unit
from flowdro.transport.config import RobustConfig
from flowdro.transport.constraints import Radius
from flowdro.transport.domain import Limits
from flowdro.transport.flow import Flow, labels_for
from flowdro.transport.losses import ClassLoss
from flowdro.transport.pgd import l2_step
from flowdro.transport.spaces import Space
from flowdro.transport.target import Target

# From one rank's value to the mean over all ranks.
Pool = Callable[[Tensor], Tensor]


class Opponent(nn.Module):
    """Moves nothing, as in empirical risk minimisation.

    Args:
        radius: The root-mean-square distance by which an opponent may move a batch.
        target: The model as it starts. With the examples `x`, `y`, it gives an opponent its scales.
    """

    def __init__(
        self, radius: float, config: RobustConfig, target: Target, x: Tensor, y: Tensor
    ) -> None:
        super().__init__()
        self.radius, self.ascents = radius, config.ascents

    def forward(self, target: Target, x: Tensor, y: Tensor, pool: Pool) -> tuple[Tensor, Tensor]:
        """Each sample's shift, with no graph, and the loss by which the opponent itself learns."""
        return torch.zeros_like(x), x.new_zeros(())


class PGDOpponent(Opponent):
    """Projected gradient ascent from a random start, with every sample in an equal ball."""

    def forward(self, target: Target, x: Tensor, y: Tensor, pool: Pool) -> tuple[Tensor, Tensor]:
        limits, radii = target.domain.limits(x), x.new_full((len(x),), self.radius)
        shift, stride = _scattered(limits, self.radius), min(max(2.5 / self.ascents, 0.5), 1)
        for _ in range(self.ascents):
            gradient = _uphill(target, x, y, shift)
            shift = l2_step(shift, gradient, radii, stride, limits)
        return shift, x.new_zeros(())


class WRMOpponent(Opponent):
    """Ascent on score − λ‖δ‖² from a random start, with λ steered to hold the radius."""

    def __init__(
        self, radius: float, config: RobustConfig, target: Target, x: Tensor, y: Tensor
    ) -> None:
        super().__init__(radius, config, target, x, y)
        slope = norm(_uphill(target, x, y, torch.zeros_like(x))).square().mean().sqrt()
        self.constraint = Radius(self.radius, max(slope.item(), 1e-12))

    def forward(self, target: Target, x: Tensor, y: Tensor, pool: Pool) -> tuple[Tensor, Tensor]:
        limits = target.domain.limits(x)
        shift = _scattered(limits, self.radius)
        for _ in range(self.ascents):
            # Half of the way to the stationary point δ = gradient / 2λ.
            aim = _uphill(target, x, y, shift) / (2 * self.constraint.price)
            shift = limits.clamp(shift.lerp(aim, 0.5))
        self.constraint.update(pool(norm(shift).square().mean()))
        return shift, x.new_zeros(())


class FlowOpponent(Opponent):
    """A flow proposes each shift, the model's gradient corrects it, and the flow learns the result.

    With g the gradient of the score at the flow's shift δ, the model is trained at the projection
    of δ/2 + r·g/‖g‖ onto the ball. The flow's loss is its squared distance from there. That pulls
    it along g − 2λδ, with a λ for each sample, and costs no further pass of the model.

    The flow alone would not do: it sees the label and writes it into the sample, and the model
    learns to read it. Whatever the model reads, the gradient then undoes.
    """

    def __init__(
        self, radius: float, config: RobustConfig, target: Target, x: Tensor, y: Tensor
    ) -> None:
        super().__init__(radius, config, target, x, y)
        domain, labels = target.domain, labels_for(target, x[:2], y[:2])
        self.flow = Flow(config.flow, domain, Space(domain.shape), labels, "risk").to(x.device)
        self.flow.adapt(x, y, [self.radius])

    def forward(self, target: Target, x: Tensor, y: Tensor, pool: Pool) -> tuple[Tensor, Tensor]:
        limits = target.domain.limits(x)
        proposal = self.flow.offset(self.flow.encode(x), y)
        shift = limits.clamp(proposal.detach())
        for _ in range(max(self.ascents - 1, 1)):
            gradient = _uphill(target, x, y, shift)
            shift = l2_step(shift / 2, gradient, self._radii(target, gradient, pool), 1, limits)
        # To overshoot a bound at which the correction rests is no mistake.
        miss = limits.free(shift, proposal - shift)
        return shift, miss.flatten(1).square().sum(dim=1).mean() / self.radius**2

    def _radii(self, target: Target, gradient: Tensor, pool: Pool) -> Tensor:
        """Each sample's share of the budget. Their mean square is the radius squared.

        The worst case of a smooth loss moves each sample in proportion to its gradient. A
        classifier's errors are counted instead, and it trains better in equal balls.
        """
        if isinstance(target.loss, ClassLoss):
            return gradient.new_full((len(gradient),), self.radius)
        slopes = norm(gradient)
        return self.radius * slopes / pool(slopes.square().mean()).sqrt().clamp(min=1e-30)


OPPONENTS: dict[str, type[Opponent]] = {
    "erm": Opponent,
    "flow": FlowOpponent,
    "wrm": WRMOpponent,
    "pgd": PGDOpponent,
}


def _uphill(target: Target, x: Tensor, y: Tensor, shift: Tensor) -> Tensor:
    """The gradient of the score, which unlike the loss's does not vanish on confident samples."""
    return target.unchecked_slope(x, shift, partial(target.loss.score, y=y))[1]


def _scattered(limits: Limits, radius: float) -> Tensor:
    """A shift of that length in a random direction that is not frozen, clamped to the limits."""
    return limits.clamp(radius * unit(torch.randn_like(limits.low) * (limits.high > limits.low)))
