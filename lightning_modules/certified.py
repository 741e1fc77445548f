"""Training a Lipschitz network on its certified worst-case error."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from flowdro.lightning_modules.base import BaseModule
from flowdro.models.lipschitz import LipschitzNetwork

# The minimum over classes is softened by this share of the reach.
_SOFTNESS = 0.1


class CertifiedTraining(BaseModule):
    """Minimises E[(1 − c²/R²)₊], where c is a sample's certified radius and R = 1/√λ the reach.

    R follows each batch's knapsack. That loss is flat at c = 0, so a `clean_weight` times the
    cross-entropy of the radii is added, which also keeps the accuracy on clean data.
    """

    uses_every_parameter = True
    reach: Tensor

    def __init__(
        self, network: LipschitzNetwork, radius: float, lr: float, clean_weight: float
    ) -> None:
        super().__init__(["accuracy", "certified_accuracy"], lr)
        self.network, self.radius, self.clean_weight = network, radius, clean_weight
        self.register_buffer("reach", torch.tensor(2.0 * radius))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, y = batch
        logits, rows = self.network(x), self.network.rows
        is_label = y[:, None] == torch.arange(len(rows), device=y.device)
        margins = logits.gather(1, y[:, None]) - logits
        slopes = ((rows[:, None] - rows).square().sum(dim=2) + 1e-12).sqrt()
        radii = (margins / slopes[y].masked_fill(is_label, 1)).masked_fill(is_label, math.inf)
        with torch.no_grad():
            ranked = radii.amin(dim=1).clamp(min=0).sort().values
            within_budget = ranked.square().cumsum(dim=0) <= len(x) * self.radius**2
            self.reach.lerp_(
                self.averaged((ranked * within_budget).max().clamp(min=self.radius)), 0.1
            )
        self.record(accuracy=(ranked > 0).float(), certified_accuracy=(~within_budget).float())
        shares = radii / self.reach
        nearest = -_SOFTNESS * (-shares / _SOFTNESS).logsumexp(dim=1)
        certified = 0.1 * F.softplus(10 * (1 - nearest.clamp(min=0).square()))
        return (certified + self.clean_weight * F.softplus(-nearest / _SOFTNESS)).mean()
