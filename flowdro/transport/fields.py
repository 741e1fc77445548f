"""Velocity fields: networks from (state, time, label) to a direction of the state's shape.

Both end in a gate, one factor for each sample. The worst case moves a few samples far and the
rest hardly at all, which a gate expresses with one unit and a plain network only with many.
Both start at zero, so an untrained block is the identity.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flowdro.transport.batched import spread

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,
    "softplus": lambda: nn.Softplus(beta=20),
}


class Field(nn.Module):
    """The layers that every field shares. `context` is (n, 1 + labels): the time, then the label.

    Args:
        widths: The width of each hidden layer, to each of which the context adds a bias.
    """

    def __init__(self, widths: Sequence[int], labels: int, activation: str, gated: bool) -> None:
        super().__init__()
        self.widths = list(widths)
        self.biases = nn.Linear(1 + labels, sum(widths), bias=False)
        nn.init.normal_(self.biases.weight, std=0.5)
        self.activation = ACTIVATIONS[activation]()
        self.gate = _zeroed(nn.Linear(widths[-1], 1)) if gated else None

    def _gated(self, velocity: Tensor, features: Tensor) -> Tensor:
        if self.gate is None:
            return velocity
        return velocity * spread(2 * torch.sigmoid(self.gate(features)), velocity)


class MLPField(Field):
    """d-width-…-width-d, on the flattened state."""

    default_width = 256

    def __init__(
        self, shape: Sequence[int], labels: int, width: int, activation: str, gated: bool
    ) -> None:
        super().__init__([width, width], labels, activation, gated)
        size = math.prod(shape)
        self.hidden = nn.ModuleList([nn.Linear(size, width), nn.Linear(width, width)])
        self.last = _zeroed(nn.Linear(width, size))

    def forward(self, state: Tensor, context: Tensor) -> Tensor:
        features = state.flatten(1)
        biases = self.biases(context).split(self.widths, dim=1)
        for layer, bias in zip(self.hidden, biases, strict=True):
            features = self.activation(layer(features) + bias)
        return self._gated(self.last(features), features).view_as(state)


class ConvField(Field):
    """The paper's field for images, with w = `width`.

    Convolutions c-w-w-2w, then transposed convolutions 2w-w-w-c, with kernels 3-3-3-3-4-3 and
    strides 1-2-1-1-2-1.
    """

    default_width = 32

    def __init__(
        self, shape: Sequence[int], labels: int, width: int, activation: str, gated: bool
    ) -> None:
        super().__init__([width, width, 2 * width, width, width], labels, activation, gated)
        self.hidden = nn.ModuleList(
            [
                nn.Conv2d(shape[0], width, 3, padding=1),
                nn.Conv2d(width, width, 3, stride=2, padding=1),
                nn.Conv2d(width, 2 * width, 3, padding=1),
                nn.ConvTranspose2d(2 * width, width, 3, padding=1),
                nn.ConvTranspose2d(width, width, 4, stride=2, padding=1),
            ]
        )
        self.last = _zeroed(nn.ConvTranspose2d(width, shape[0], 3, padding=1))

    def forward(self, state: Tensor, context: Tensor) -> Tensor:
        features = state.contiguous(memory_format=torch.channels_last)
        biases = self.biases(context).split(self.widths, dim=1)
        for layer, bias in zip(self.hidden, biases, strict=True):
            features = self.activation(layer(features) + bias[:, :, None, None])
        # An odd height or width comes back from the stride one too large.
        velocity = self.last(features)[:, :, : state.shape[2], : state.shape[3]]
        return self._gated(velocity, F.adaptive_avg_pool2d(features, 1).flatten(1))


def _zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


FIELDS: dict[str, Any] = {"mlp": MLPField, "conv": ConvField}
