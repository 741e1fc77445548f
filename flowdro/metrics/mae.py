"""The mean absolute error."""

from torch import Tensor

from flowdro.metrics.base import Answers, Metric, weighted_mean
from flowdro.problem.losses import Loss, RegressionLoss


class MAE(Metric):
    """The mean size of the residuals, in the label's own units."""

    label = "MAE"
    task, reads = "regression", "scores"
    higher_is_better = is_share = False
    is_separable = True

    def compute(self, answers: Answers, weights: Tensor) -> Tensor:
        return weighted_mean(answers.residuals.abs().mean(dim=1), weights)

    def surrogate(self, clean: Answers) -> Loss:
        return RegressionLoss(power=1)
