"""The Gaussian mechanism."""

import dp_accounting as dp
from torch import Tensor

from flowdro.privacy.mechanisms.additive import AdditiveNoise
from flowdro.privacy.mechanisms.randomness import SEEDED, Randomness


class GaussianNoise(AdditiveNoise):
    """x + σ·N(0, I). ε solves δ = Φ(Δ/2σ − εσ/Δ) − e^ε Φ(−Δ/2σ − εσ/Δ), for ℓ₂ sensitivity Δ.

    References:
        Balle and Wang (2018), Improving the Gaussian Mechanism for Differential Privacy.

    Example:
        >>> round(GaussianNoise.epsilon_for(5.0, spans=Tensor([3, 4]), delta=1e-5), 3)
        4.377
    """

    label = "Gaussian noise"
    colour = "#009e73"
    description = "Independent Gaussian noise on every coordinate."

    def forward(self, x: Tensor, y: Tensor, randomness: Randomness = SEEDED) -> Tensor:
        return self.added(x, randomness.normal(x.shape, x.device), randomness)

    @staticmethod
    def epsilon_for(scale: float, spans: Tensor, delta: float) -> float:
        return float(dp.get_epsilon_gaussian(scale / spans.norm().item(), delta))
