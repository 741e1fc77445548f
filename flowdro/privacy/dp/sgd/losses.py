"""Per-sample losses for DP-SGD, with their gradients in closed form where there is one."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor
from torch.nn import functional as F

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError

PerSampleLoss = Callable[[Tensor, Tensor], Tensor]


class ClippedLoss:
    """Any `function(output, y)` that gives one loss for each sample, shape (n,)."""

    def __init__(self, function: PerSampleLoss) -> None:
        self.function = function

    def target(self, y: Tensor, width: int, dtype: torch.dtype) -> Tensor:
        """The labels of many lots, in the form that `gradient` takes for outputs of `width`."""
        return y

    def gradient(self, output: Tensor, target: Tensor) -> Tensor:
        """∂loss/∂output of each sample, shape (replications, lot, width). May reuse `output`."""

        def one(output: Tensor, y: Tensor) -> Tensor:
            return self.function(output[None], y[None]).sum()

        # Seeing one sample at a time, even a loss that mixes samples keeps the sensitivity bound.
        # Some losses raise on NaN, which would reveal the sample.
        finite = output.flatten(0, 1).nan_to_num(0, 0, 0)
        gradients = torch.vmap(torch.func.grad(one))(finite, target.flatten(0, 1))
        return gradients.contiguous().view_as(output)


class MarginLoss(ClippedLoss, ABC):
    """A loss that, on a single output, is a rising function φ of the margin (1 − 2y)·output."""

    @abstractmethod
    def slope(self, margins: NDArray[np.floating]) -> None:
        """Replace each margin by φ′ of it."""


class ClippedCrossEntropy(MarginLoss):
    """Cross-entropy of logits. A single logit is that of class 1 against class 0."""

    def target(self, y: Tensor, width: int, dtype: torch.dtype) -> Tensor:
        return (y[..., None] if width == 1 else F.one_hot(y, width)).to(dtype)

    def gradient(self, output: Tensor, target: Tensor) -> Tensor:
        return (output.sigmoid_() if output.shape[-1] == 1 else output.softmax(-1)).sub_(target)

    def slope(self, margins: NDArray[np.floating]) -> None:
        expit(margins, margins)


class ClippedHinge(MarginLoss):
    """max(0, 1 − s·output) with s = ±1: the loss of a support vector machine on two classes."""

    def target(self, y: Tensor, width: int, dtype: torch.dtype) -> Tensor:
        return (1 - 2 * y[..., None]).to(dtype)

    def gradient(self, output: Tensor, target: Tensor) -> Tensor:
        return output.mul_(target).gt_(-1).mul_(target)

    def slope(self, margins: NDArray[np.floating]) -> None:
        np.greater(margins, -1, margins)


class ClippedSquares(ClippedLoss):
    """½·(output − y)², for one output."""

    def target(self, y: Tensor, width: int, dtype: torch.dtype) -> Tensor:
        return y[..., None].to(dtype)

    def gradient(self, output: Tensor, target: Tensor) -> Tensor:
        return output.sub_(target)


def _squares(output: Tensor, y: Tensor) -> Tensor:
    if output[0].numel() != 1:
        raise InputError(
            f"regression takes one output a sample, and the model gives {output[0].numel()}."
        )
    return (output.flatten() - y).square() / 2


def _cross_entropy(output: Tensor, y: Tensor) -> Tensor:
    if output[0].numel() == 1:
        return F.softplus((1 - 2 * y) * output.flatten())
    return F.cross_entropy(output, y, reduction="none")


def _hinge(output: Tensor, y: Tensor) -> Tensor:
    if output[0].numel() != 1:
        raise InputError(
            f"the hinge loss takes one output a sample, and the model gives {output[0].numel()}. "
            "Use cross-entropy, or two classes and one output."
        )
    return (1 + (1 - 2 * y) * output.flatten()).relu()


LOSSES = {"cross-entropy": ClippedCrossEntropy(_cross_entropy), "hinge": ClippedHinge(_hinge)}
SQUARES = ClippedSquares(_squares)


def as_loss(loss: str | PerSampleLoss) -> ClippedLoss:
    if callable(loss):
        return ClippedLoss(loss)
    check_choice("loss", loss, LOSSES)
    return LOSSES[loss]
