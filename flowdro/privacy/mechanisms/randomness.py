"""Where a mechanism's noise comes from: a seed for experiments, or the system for a release."""

import math
import os
from collections.abc import Sequence

import torch
from torch import Tensor


class Randomness:
    """Noise from torch's global generator, which whoever knows the seed can draw again."""

    def normal(self, shape: Sequence[int], device: torch.device) -> Tensor:
        return torch.randn(shape, device=device)

    def laplace(self, shape: Sequence[int], device: torch.device) -> Tensor:
        """Independent values of density exp(−|z|) / 2."""
        # Half a step of `rand`'s grid keeps the values off both ends, and off the middle.
        return _laplace(torch.rand(shape, device=device) - 0.5 + 2**-25)


class SecretRandomness(Randomness):
    """Every value comes from the operating system's cryptographic generator.

    Seeding torch from there would not do: its CPU generator keeps 32 bits of a seed, and an
    adversary can try them all.
    """

    def normal(self, shape: Sequence[int], device: torch.device) -> Tensor:
        return torch.special.ndtri(self._uniform(shape)).float().to(device)

    def laplace(self, shape: Sequence[int], device: torch.device) -> Tensor:
        return _laplace(self._uniform(shape) - 0.5).float().to(device)

    def order(self, count: int) -> Tensor:
        return self._uniform([count]).argsort()

    def _uniform(self, shape: Sequence[int]) -> Tensor:
        """Values strictly between 0 and 1, of 52 random bits each."""
        words = torch.frombuffer(bytearray(os.urandom(8 * math.prod(shape))), dtype=torch.int64)
        return ((words & (2**52 - 1)).double() + 0.5).view(*shape) / 2**52


SEEDED = Randomness()


def _laplace(centred: Tensor) -> Tensor:
    """The quantile function, at ½ + `centred`."""
    return torch.log1p(-2 * centred.abs()).copysign(centred)
