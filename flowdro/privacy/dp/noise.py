"""Gaussian noise: from a seed for experiments, or secret for whatever protects real people."""

import math
import secrets

import numpy as np
import torch
from numpy.random import Generator
from randomgen import AESCounter
from torch import Tensor

# Noised values are rounded to a grid of about 2⁻¹⁰ standard deviations.
GRID_BITS = 10
# So many values are noised at once: few enough for the cache.
_BLOCK = 1 << 14


def secret_generator() -> Generator:
    """AES in counter mode, under a key from the operating system that is stored nowhere."""
    return Generator(AESCounter(key=secrets.randbits(128), counter=secrets.randbits(128)))


def noised(values: np.ndarray, std: float, rng: Generator) -> np.ndarray:
    """`values` + N(0, std²), added in float64 and rounded to a grid that only `std` decides.

    Which floats a plain sum can reach depends on the true value, and its low bits give that away.
    Here a cell of the grid holds about 2⁴⁰ outcomes of the sampler, so every cell has the chance
    that real Gaussian noise would give it. Rounding is post-processing, and costs no privacy.

    References:
        Mironov (2012), On Significance of the Least Significant Bits for Differential Privacy,
        https://doi.org/10.1145/2382196.2382264

    Example:
        >>> noised(np.array([0.1, 7.3]), 1.0, secret_generator()) * 2**GRID_BITS % 1
        array([0., 0.])
    """
    grid = 2.0 ** (math.floor(math.log2(std)) - GRID_BITS)
    cells = rng.standard_normal(values.shape)
    cells *= std
    cells += values
    cells *= 1 / grid
    np.rint(cells, out=cells)
    cells *= grid
    # Adding 0 turns −0 into 0, whose sign would tell on which side of it the sum fell.
    cells += 0.0
    return cells


class SecretNoise:
    """Adds `noised`'s noise to a tensor. It is added on the CPU, so a GPU waits for it."""

    def __init__(self, std: float, rng: Generator) -> None:
        self.std, self.rng = std, rng

    def add_to(self, total: Tensor) -> None:
        here = total.cpu()
        values = here.numpy().reshape(-1)
        for start in range(0, len(values), _BLOCK):
            block = values[start : start + _BLOCK]
            block[:] = noised(block, self.std, self.rng)
        if here is not total:
            total.copy_(here)


class SeededNoise:
    """Adds noise from torch's generator, which whoever knows the seed can draw again."""

    def __init__(self, std: float, rng: Generator, device: torch.device) -> None:
        self.std = std
        self.generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 63)))
        if device.type == "cpu":
            # torch keeps 32 bits of a seed there, so two of a long search's trainings could share
            # their noise. So all 624 words of the Mersenne Twister, which follow a header, are set.
            state = self.generator.get_state()
            state.view(torch.int64)[3 : 3 + 624] = torch.from_numpy(rng.integers(1 << 32, size=624))
            self.generator.set_state(state)

    def fill(self, buffer: Tensor) -> Tensor:
        return buffer.normal_(0, self.std, generator=self.generator)

    def add_to(self, total: Tensor) -> None:
        total += self.fill(torch.empty_like(total))


Noise = SecretNoise | SeededNoise


def noise_from(rng: Generator, std: float, device: torch.device) -> Noise:
    """Secret noise from a `secret_generator`, and seeded noise from any other."""
    if isinstance(rng.bit_generator, AESCounter):
        return SecretNoise(std, rng)
    return SeededNoise(std, rng, device)
