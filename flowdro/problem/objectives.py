"""What an attack maximises: the loss itself (`risk`) or the share of wrong answers (`error`)."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.problem.losses import ClassLoss, Loss

# A worst case moves a few samples far and the rest hardly at all, which a gate expresses with one
# unit and a plain network only with many. A `soft` gate scales the velocity. A `switch` decides at
# the block's start whether a sample moves at all, since a move that stops short is worth nothing.
Gate = Literal["none", "soft", "switch"]


class AttackObjective(ABC):
    """An objective for one loss. Each method maps (output, y) to shape (n,).

    `margin_scale` is the size of a typical margin on clean data. It sets the temperatures, so
    that they suit a model whatever the size of its logits.
    """

    name: str
    gate: Gate

    def __init__(self, loss: Loss, margin_scale: float) -> None:
        self.loss, self.margin_scale = loss, margin_scale

    @abstractmethod
    def value(self, output: Tensor, y: Tensor) -> Tensor:
        """The quantity whose mean is reported."""

    @abstractmethod
    def score(self, output: Tensor, y: Tensor) -> Tensor:
        """What a search at a fixed radius climbs: it ranks as `value` does, and is never flat."""

    @abstractmethod
    def gain(self, output: Tensor, y: Tensor, sharpness: float) -> Tensor:
        """A smooth stand-in for `value` that can be traded against distance.

        At sharpness 0 every sample has a gradient, and at 1 it is close to `value`.
        """

    @abstractmethod
    def ramp(self, output: Tensor, y: Tensor, progress: float) -> Tensor:
        """What a sample that pays for its own distance climbs, as its search goes from 0 to 1."""


class Risk(AttackObjective):
    """The mean loss."""

    name = "risk"
    gate = "soft"

    def value(self, output: Tensor, y: Tensor) -> Tensor:
        return self.loss(output, y)

    def score(self, output: Tensor, y: Tensor) -> Tensor:
        return self.loss.score(output, y)

    def gain(self, output: Tensor, y: Tensor, sharpness: float) -> Tensor:
        return self.loss.smoothed(output, y, max(self.margin_scale, 1) ** (1 - sharpness))

    def ramp(self, output: Tensor, y: Tensor, progress: float) -> Tensor:
        return self.score(output, y) if progress < 0.7 else self.value(output, y)


class Error(AttackObjective):
    """The share of samples that are classified wrongly."""

    name = "error"
    gate = "switch"
    loss: ClassLoss

    def __init__(self, loss: Loss, margin_scale: float) -> None:
        if not isinstance(loss, ClassLoss):
            raise InputError(
                "the objective 'error' counts wrong classes, but this is not a classification "
                "task. Use the objective 'risk'."
            )
        super().__init__(loss, margin_scale)

    def value(self, output: Tensor, y: Tensor) -> Tensor:
        return (self.loss.predict(output) != y.view(-1)).float()

    def score(self, output: Tensor, y: Tensor) -> Tensor:
        return self.loss.margin(output, y)

    def gain(self, output: Tensor, y: Tensor, sharpness: float) -> Tensor:
        temperature = 0.15**sharpness
        # The factor holds the step's slope at 1, so that the Lagrange multiplier need not chase it.
        step = torch.sigmoid(self.loss.margin(output, y) / (temperature * self.margin_scale))
        return 4 * temperature * step

    def ramp(self, output: Tensor, y: Tensor, progress: float) -> Tensor:
        # Steep enough to carry to the boundary any sample that is worth its cost.
        return 3 * self.loss.margin(output, y).clamp(max=0) / self.margin_scale

    def pull_and_worth(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """For a flow with a switch: a ramp that levels off past the boundary, and a steep step."""
        margin = 10 * self.loss.margin(output, y) / self.margin_scale
        return -0.6 * F.softplus(-margin), torch.sigmoid(2 * margin)


OBJECTIVES: dict[str, type[AttackObjective]] = {kind.name: kind for kind in (Risk, Error)}
