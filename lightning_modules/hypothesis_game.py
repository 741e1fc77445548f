"""Training of two flows against the best test between their outputs: equation 11 of the paper."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flowdro.flows.flow import Flow
from flowdro.lightning_modules.privacy_game import PrivacyGame
from flowdro.problem.batched import choose
from flowdro.problem.constraints import Radius

# The flows wait for this share of the steps: an untrained test has nothing to teach.
_WARM_UP = 0.05
_FIRST_SHARPNESS, _LAST_SHARPNESS = 10.0, 60.0


class FlowPair(nn.Module):
    """Moves each sample by the flow of its own hypothesis, 0 or 1."""

    def __init__(self, first: Flow, second: Flow) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return choose(y == 0, self.first(x, y), self.second(x, y))


class HypothesisGame(PrivacyGame):
    """The privacy game with two classes, where each has a radius of its own.

    Both sides play for the hinge loss, whose value at the saddle point is twice the error of the
    best randomised test. A test that learned the likelihood ratio would be flat wherever the two
    distributions have met, and could not hold them there.
    """

    def __init__(self, pair: FlowPair, test: nn.Module, radius: float, lr: float) -> None:
        super().__init__(pair, test, pair.first.domain.cost, torch.ones(2) / 2, radius, lr)
        self.second_constraint = Radius(radius, gradient_norm=0.2 / radius)
        self.constraint = Radius(radius, gradient_norm=0.2 / radius)

    def adversary_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        return self._errors(logits, y).mean()

    def mechanism_loss(self, belief: Tensor, y: Tensor, leak: Tensor, costs: Tensor) -> Tensor:
        if self.progress < _WARM_UP:
            return 0 * (leak + costs.sum())
        errors, losses = self._errors(belief, y), []
        for label, constraint in enumerate([self.constraint, self.second_constraint]):
            shares = (y == label) / (y == label).sum().clamp(min=1)
            cost = shares @ costs
            losses.append(constraint.multiplier * cost - shares @ errors)
            constraint.update(self.averaged(cost))
        return losses[0] + losses[1]

    def _errors(self, logits: Tensor, y: Tensor) -> Tensor:
        """Half the hinge loss, with a corner that sharpens as the training goes on."""
        margins = (logits[:, 1] - logits[:, 0]) * (2 * y - 1)
        sharpness = _FIRST_SHARPNESS * (_LAST_SHARPNESS / _FIRST_SHARPNESS) ** self.progress
        return F.softplus(1 - margins, beta=sharpness) / 2


def chance_of_second(logits: Tensor) -> Tensor:
    """The randomised test that a network of this game stands for."""
    return ((1 + logits[:, 1] - logits[:, 0]) / 2).clamp(0, 1)
