"""The recall, also known as the sensitivity or the true positive rate."""

from torch import Tensor

from flowdro.metrics.base import Answers, Metric, weighted_mean


class Recall(Metric):
    """The share of the positive samples that are predicted to be positive."""

    label = "recall"
    is_separable = is_certifiable = needs_positive = True

    def compute(self, answers: Answers, weights: Tensor) -> Tensor:
        is_positive = answers.label == self.positive
        return weighted_mean(answers.predicted == self.positive, weights * is_positive)
