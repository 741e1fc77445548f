"""Training of a randomised flow against an adversary that keeps learning: equation 11."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from flowdro.lightning_modules.base import BaseModule
from flowdro.problem.constraints import Radius

# The mechanism waits for this share of the steps: an untrained adversary has nothing to teach.
_WARM_UP = 0.2
# In nats. An adversary that has learned less counts as being at chance.
_CHANCE = 0.02


class PrivacyGame(BaseModule):
    """Both players step at once, on batches (x, y).

    The adversary's belief q in the label of a release z gives it E[log q(y | z) / prior(y)] nats,
    a lower bound on their mutual information, which it maximises. The mechanism minimises the
    absolute value of that, plus λ·E‖z − x‖², with λ adjusted so that the distance is `radius`.

    So it aims at chance, and not at a wrong answer, which tells as much as the right one. While the
    adversary is at chance it rests: it could only learn to leak what that adversary cannot see.

    Args:
        adversary: Maps releases to logits.
        cost: The squared distance between each sample and its release.
        prior: Each class's share of the data.
    """

    uses_every_parameter = True

    def __init__(
        self,
        mechanism: nn.Module,
        adversary: nn.Module,
        cost: Callable[[Tensor, Tensor], Tensor],
        prior: Tensor,
        radius: float,
        lr: float,
    ) -> None:
        super().__init__(["accuracy", "leak", "cost"], lr)
        self.mechanism, self.adversary, self.cost = mechanism, adversary, cost
        self.constraint = Radius(radius, gradient_norm=4 / radius)
        self.log_prior = nn.Buffer(prior.float().clamp(min=1e-9).log())
        self.recent_leak = nn.Buffer(torch.tensor(0.0))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.mechanism(x, y)

    def trainable(self) -> Iterable[nn.Parameter]:
        return (parameter for parameter in self.parameters() if parameter.requires_grad)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, y = batch
        released = self.mechanism(x, y)
        logits = self.adversary(released.detach()).float()

        held = {name: value.detach() for name, value in self.adversary.named_parameters()}
        belief = functional_call(self.adversary, held, released).float()
        leak = -F.cross_entropy(belief, y) - self.log_prior[y].mean()
        costs = self.cost(x, released)
        self.record(accuracy=logits.argmax(dim=1) == y, leak=leak, cost=costs.mean())
        return self.adversary_loss(logits, y) + self.mechanism_loss(belief, y, leak, costs)

    def adversary_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """What the adversary minimises."""
        return F.cross_entropy(logits, y)

    def mechanism_loss(self, belief: Tensor, y: Tensor, leak: Tensor, costs: Tensor) -> Tensor:
        """What the mechanism minimises, given the adversary's logits and each sample's cost."""
        cost = costs.mean()
        mean_leak, mean_cost = self.averaged(torch.stack([leak, cost]))
        self.recent_leak.lerp_(mean_leak, 0.05)
        playing = (self.recent_leak > _CHANCE) * (self.progress >= _WARM_UP)
        budget = self.constraint.distance**2
        # The multiplier follows too slowly to hold the distance alone: an augmented Lagrangian.
        multiplier = self.constraint.multiplier * (mean_cost / budget).clamp(max=2) ** 4
        self.constraint.update(mean_cost.where(playing, budget))
        return playing * (mean_leak.sign() * leak + multiplier * cost)

    def readings(self) -> dict[str, Tensor]:
        readings = super().readings()
        readings["w2_target"] = torch.full_like(readings["w2"], self.constraint.distance)
        return readings | {"multiplier": self.constraint.multiplier}
