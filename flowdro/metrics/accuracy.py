"""The accuracy. Under an attack it is known as the robust accuracy."""

from torch import Tensor

from flowdro.metrics.base import Answers, Metric, weighted_mean


class Accuracy(Metric):
    """The share of the samples whose class is predicted rightly."""

    label = "accuracy"
    is_separable = is_certifiable = True

    def compute(self, answers: Answers, weights: Tensor) -> Tensor:
        return weighted_mean(answers.predicted == answers.label, weights)
