"""The mean cost of a classifier's decisions, by a cost matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.metrics.base import Answers, Metric, weighted_mean


class Cost(Metric):
    """The mean of `matrix[true class][predicted class]`, laid out like a confusion matrix."""

    label = "mean cost"
    higher_is_better = is_share = False
    is_separable = is_certifiable = True

    def __init__(self, matrix: Any, classes: Sequence[str]) -> None:
        super().__init__("cost", classes)
        try:
            self.matrix = torch.tensor(np.array(matrix, dtype=float))
        except (TypeError, ValueError):
            self.matrix = torch.empty(0)
        count = len(classes)
        if self.matrix.shape != (count, count) or not self.matrix.isfinite().all():
            raise InputError(
                f"a cost matrix needs {count} rows of {count} finite numbers: a row for each true "
                f"class and a column for each predicted one, in the order {list(classes[:10])}."
            )

    def compute(self, answers: Answers, weights: Tensor) -> Tensor:
        return weighted_mean(self.matrix[answers.label, answers.predicted], weights)

    def target_classes(self) -> list[int]:
        mistakes_cost_more = (self.matrix >= self.matrix.diagonal()[:, None]).all()
        if len(self.classes) == 2 and mistakes_cost_more:
            return []
        return list(range(len(self.classes)))
