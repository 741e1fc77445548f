"""The Laplace mechanism."""

from torch import Tensor

from flowdro.privacy.mechanisms.additive import AdditiveNoise
from flowdro.privacy.mechanisms.randomness import SEEDED, Randomness


class LaplaceNoise(AdditiveNoise):
    """x + z, with density ∝ exp(−‖z‖₁ / b). ε = Δ / b with δ = 0, for ℓ₁ sensitivity Δ.

    References:
        Dwork et al. (2006), Calibrating Noise to Sensitivity in Private Data Analysis.

    Example:
        >>> LaplaceNoise.epsilon_for(2.0, spans=Tensor([3, 4]), delta=0)
        3.5
    """

    label = "Laplace noise"
    colour = "#cc79a7"
    description = "Independent Laplace noise on every coordinate."

    def forward(self, x: Tensor, y: Tensor, randomness: Randomness = SEEDED) -> Tensor:
        return self.added(x, randomness.laplace(x.shape, x.device), randomness)

    @staticmethod
    def epsilon_for(scale: float, spans: Tensor, delta: float) -> float:
        return spans.sum().item() / scale
