"""The root-mean-square error."""

from torch import Tensor

from flowdro.metrics.base import Answers, Metric, weighted_mean
from flowdro.problem.losses import Loss, RegressionLoss


class RMSE(Metric):
    """The root of the mean squared residual over all outputs, in the label's own units."""

    label = "RMSE"
    task, reads = "regression", "scores"
    higher_is_better = is_share = False
    is_separable = True

    def compute(self, answers: Answers, weights: Tensor) -> Tensor:
        mean_square = weighted_mean(answers.residuals.square().mean(dim=1), weights)
        # The root has no derivative at 0, where any positive multiple of the mean's will do.
        return mean_square.sqrt() if mean_square > 0 else mean_square

    def surrogate(self, clean: Answers) -> Loss:
        return RegressionLoss(power=2)
