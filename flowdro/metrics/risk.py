"""The risk: the mean of the model's own loss."""

import math

import torch
from torch import Tensor

from flowdro.metrics.base import Answers, Metric, weighted_mean


class MeanLoss(Metric):
    """The mean of whichever loss the problem has, the user's own too."""

    label = "mean loss"
    task, reads = "any", "loss"
    higher_is_better = is_share = False
    is_separable = True

    def compute(self, answers: Answers, weights: Tensor) -> Tensor:
        return weighted_mean(answers.loss.double(), weights)


class SetRisk(MeanLoss):
    """A risk that is one number for the whole set. Its sampling error is unknown."""

    label = "risk"

    def influence(self, answers: Answers, weights: Tensor | None = None) -> Tensor:
        return torch.full((len(answers),), math.nan)
