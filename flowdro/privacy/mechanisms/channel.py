"""The noise that comes last in `dpm-minmax`. It never reads the label."""

import torch
from torch import Tensor, nn

from flowdro.privacy.mechanisms.moments import Moments
from flowdro.privacy.mechanisms.randomness import Randomness

# The noise that no direction goes without, as a share of the distortion along the axes.
_FLOOR = 0.1
# Adam moves a parameter by about its rate in a step, and a level may have to change severalfold.
_PACE = 5.0


class Channel(nn.Module):
    """Along a direction of variance λ: s ↦ g·s + √(λ g (1 − g))·ξ, with g = exp(−θ / λ).

    That costs λ(1 − g), which is about min(θ, λ), and of all ways to distort a Gaussian by as much
    it keeps least information. So faint directions, where exact zeros and the traces of earlier
    steps lie, are erased for little, and strong ones are drowned in noise of variance θ.

    θ is `level`, times a learned factor for each principal axis and one for all other directions.
    """

    def __init__(self, size: int, axes: int) -> None:
        super().__init__()
        self.axes = nn.Buffer(torch.zeros(size, axes))
        self.mean = nn.Buffer(torch.zeros(size))
        self.variances = nn.Buffer(torch.ones(axes + 1))
        self.level = nn.Buffer(torch.tensor(1.0))
        self.emphasis = nn.Parameter(torch.zeros(axes + 1))

    def fit(self, moments: Moments, apart: float) -> None:
        """Suit data with these `moments`, once its class means are `apart` times as far apart."""
        between = moments.shares @ ((moments.means - moments.mean) @ moments.axes).square()
        along = moments.pooled.diagonal() + apart**2 * between
        self.axes.copy_(moments.axes)
        self.mean.copy_(moments.mean)
        self.variances.copy_(torch.cat([along, (moments.rest + moments.floor)[None]]))

    def forward(self, flat: Tensor, randomness: Randomness) -> Tensor:
        size, axes = self.axes.shape
        exponent = self.level * (_PACE * self.emphasis).exp() / self.variances
        gain = (-exponent).exp()
        variance = self.variances * gain * -(-exponent).expm1() + _FLOOR * self.level * axes / size
        std = variance.sqrt()

        centred, noise = flat - self.mean, randomness.normal(flat.shape, flat.device)
        everywhere = self.mean + gain[-1] * centred + std[-1] * noise
        along = (gain[:-1] - gain[-1]) * (centred @ self.axes)
        along = along + (std[:-1] - std[-1]) * (noise @ self.axes)
        return torch.addmm(everywhere, along, self.axes.T)
