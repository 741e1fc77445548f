"""What an assessment has measured, before any of it is put into words."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from flowdro.ambiguity.base import WorstShift
from flowdro.ambiguity.settings import AssessmentSettings
from flowdro.ambiguity.wasserstein import BallDetails
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.result import AttackResult
from flowdro.metrics.base import Metric
from flowdro.problem.problem import Problem


@dataclass(frozen=True, repr=False)
class Findings:
    """The model's answers on the clean data, and the worst shift of each ambiguity set by name."""

    problem: Problem
    settings: AssessmentSettings
    evaluator: AttackEvaluator
    clean_result: AttackResult
    worst_shifts: dict[str, WorstShift]

    @property
    def metric(self) -> Metric:
        """That by which the model is judged."""
        return self.evaluator.metric

    @property
    def ball(self) -> WorstShift | None:
        """The worst case under `any`, unless that was left out."""
        return self.worst_shifts.get("any")

    @property
    def attacks(self) -> BallDetails | None:
        """The attacks and the certificate behind that."""
        return None if self.ball is None else self.ball.details

    @cached_property
    def table(self) -> pd.DataFrame:
        """Under `any`: a row for each attack at each radius, after the clean one."""
        if self.attacks is None:
            clean = self.clean_result.summary(self.metric, self.problem.weights)
            return pd.DataFrame([{"method": "clean", **clean, "metric": self.metric.name}])
        tables = [comparison.table for comparison in self.attacks.comparisons.values()]
        return pd.concat(tables, ignore_index=True)
