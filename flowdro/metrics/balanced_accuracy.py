"""The balanced accuracy."""

from torch import Tensor

from flowdro.metrics.base import Answers, Metric


class BalancedAccuracy(Metric):
    """The mean recall of the classes that occur."""

    label = "balanced accuracy"
    is_separable = is_certifiable = needs_every_class = True

    def compute(self, answers: Answers, weights: Tensor) -> Tensor:
        label = answers.label
        empty = weights.new_zeros(int(label.max()) + 1)
        totals = empty.index_add(0, label, weights)
        right = empty.index_add(0, label, weights * (answers.predicted == label))
        return (right[totals > 0] / totals[totals > 0]).mean()
