"""Update rules on one flat tensor. A step of torch.optim costs more than a small lot's gradient."""

import math

import torch
from torch import Tensor


class SGD:
    """w ← w − η·g, where g is the noisy sum over a lot divided by the (expected) lot size."""

    steps = 0

    def __init__(self, weights: Tensor, learning_rate: float, lot_size: int) -> None:
        self.weights, self.learning_rate, self.lot_size = weights, learning_rate, lot_size

    def step(self, total: Tensor) -> None:
        """Update the weights in place from a lot's noisy sum."""
        self.weights.add_(total, alpha=-self.learning_rate / self.lot_size)


class Adam(SGD):
    """Adam with PyTorch's defaults. It only post-processes the noisy sums, so ε is that of SGD."""

    BETAS = (0.9, 0.999)
    EPSILON = 1e-8

    def __init__(self, weights: Tensor, learning_rate: float, lot_size: int) -> None:
        super().__init__(weights, learning_rate, lot_size)
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)

    def step(self, total: Tensor) -> None:
        first, second = self.BETAS
        self.steps += 1
        self.mean.lerp_(total, 1 - first)
        self.square.lerp_(total.square(), 1 - second)
        # The lot size cancels between the two moments, and remains only beside EPSILON.
        correction = math.sqrt(1 - second**self.steps)
        spread = self.square.sqrt().add_(self.EPSILON * self.lot_size * correction)
        rate = self.learning_rate * correction / (1 - first**self.steps)
        self.weights.addcdiv_(self.mean, spread, value=-rate)


OPTIMIZERS: dict[str, type[SGD]] = {"sgd": SGD, "adam": Adam}
