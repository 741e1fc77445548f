"""The price of distance, steered so that a flow in training stays at its radius."""

import math

import torch
from torch import Tensor, nn


class Multiplier(nn.Module):
    """The Lagrange multiplier λ of the constraint E‖T(X) − X‖² = radius².

    Dual ascent runs on log λ, so it needs no tuning to the units of the loss. Plain dual ascent
    rings; a term in the recent excess itself damps it. The state is held in buffers, so it is
    part of every checkpoint and never leaves the device.
    """

    log_price: Tensor
    excess: Tensor

    def __init__(self, radius: float, price: float, rate: float = 0.02) -> None:
        super().__init__()
        self.radius, self.rate = radius, rate
        self.register_buffer("log_price", torch.tensor(math.log(price)))
        self.register_buffer("excess", torch.tensor(0.0))

    @property
    def price(self) -> Tensor:
        """λ."""
        return (self.log_price + self.excess).exp()

    @torch.no_grad()
    def update(self, mean_cost: Tensor) -> None:
        """Take one step, given a batch's mean squared distance."""
        excess = (mean_cost / self.radius**2 - 1).clamp(max=2)
        self.excess.lerp_(excess, 0.1)
        # The limits matter when the radius is out of reach and the price would fall for ever.
        self.log_price.add_(excess, alpha=self.rate).clamp_(-60, 60)
