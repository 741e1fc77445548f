"""What the mechanisms that add independent noise share."""

import math
from abc import abstractmethod

import torch
from torch import Tensor, nn

from flowdro.base.rounding import rounded_up
from flowdro.datamodules.core.samples import Samples
from flowdro.privacy.dp.noise import GRID_BITS
from flowdro.privacy.mechanisms.base import DELTA, Mechanism
from flowdro.privacy.mechanisms.randomness import Randomness, SecretRandomness
from flowdro.problem.domain import Domain
from flowdro.training.calibration import calibrate

# At e²⁰ to 1, the odds that such an ε allows are as good as certainty.
_VACUOUS = 20


class AdditiveNoise(Mechanism):
    """Independent noise of one `scale` on every coordinate, clamped to the bounds."""

    random = True
    learned = False

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)
        self.scale = nn.Buffer(torch.ones((), device=domain.scale.device))

    @staticmethod
    @abstractmethod
    def epsilon_for(scale: float, spans: Tensor, delta: float) -> float:
        """ε between any two inputs whose coordinates differ by no more than `spans`."""

    def added(self, x: Tensor, noise: Tensor, randomness: Randomness) -> Tensor:
        """`x` with this noise of scale 1. A release is rounded, so its low bits tell nothing."""
        domain = self.domain
        moved = domain.move(x, self.scale * noise)
        if not isinstance(randomness, SecretRandomness):
            return moved
        grid = torch.exp2((self.scale * domain.scale).log2().floor() - GRID_BITS)
        # Adding 0 turns −0 into 0.
        rounded = domain.move((moved / grid).round() * grid + 0.0, torch.zeros_like(x))
        return torch.where(domain.frozen, x, rounded)

    def scale_to(self, samples: Samples, distance: float, seed: int) -> None:
        self.scale.fill_(distance / math.sqrt(self.domain.scale.numel()))
        calibrate(self, self.scale, self.domain, samples, distance, seed)

    def epsilon(self, delta: float) -> float | None:
        domain = self.domain
        if domain.frozen.any() or not domain.bounded:
            return None
        spans = domain.delta(domain.lower, domain.upper).flatten()
        return self.epsilon_for(self.scale.item(), spans.cpu().double(), delta)

    def guarantee(self) -> str:
        if (epsilon := self.epsilon(DELTA)) is None:
            frozen = self.domain.frozen.any()
            cause = "some columns get none" if frozen else "the data has no bounds"
            return f"{self.label} is not differentially private here, as {cause}."
        worth = ", which is so large that it guarantees nothing" if epsilon > _VACUOUS else ""
        return (
            f"{self.label} has a formal ε, here {rounded_up(epsilon)} at best (δ = {DELTA:g})"
            f"{worth}. It covers one release of a record within the bounds, with secret noise such "
            "as `flowdro apply` draws."
        )
