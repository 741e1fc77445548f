"""The one result, from which the terminal, the page, the files and the gate are all read."""

import html
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from flowdro.ambiguity.base import WorstShift
from flowdro.assessment import breakdown, wording
from flowdro.assessment.findings import Findings
from flowdro.assessment.gate import Gate
from flowdro.base.files import write_text
from flowdro.datamodules.core.rules import describe_rules
from flowdro.problem.estimator import Estimator
from flowdro.reporting.answer import Answer, Verdict
from flowdro.reporting.page import page_html
from flowdro.reporting.summary import Summary


@dataclass(frozen=True, repr=False)
class Assessment(Findings):
    """How bad a model's metric can get, under each kind of shift. `flowdro.assess` makes these."""

    @property
    def clean(self) -> float:
        """The metric on the test data as it is."""
        return self.metric.value(self.clean_result.answers, self.problem.weights)

    @property
    def worst(self) -> float:
        """The worst value found under the shift `any`, or NaN if that was left out."""
        return math.nan if self.ball is None else self.ball.value

    @property
    def certified(self) -> float | None:
        """A value that no shift within the radius passes, if one is proved."""
        return None if self.ball is None else self.ball.bound

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """A row for the clean data, and one for the worst case of each kind of shift."""
        sizes = {name: worst.size for name, worst in self.worst_shifts.items()} | {"clean": 0.0}
        return pd.DataFrame(
            {
                "shift": step.name,
                "size": sizes[step.name],
                "metric": self.metric.name,
                "value": math.nan if step.value is None else step.value,
                "se": math.nan if step.se is None else step.se,
                "description": step.description,
            }
            for step in self.answer.steps
            if step.name in sizes
        )

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Under `any`: the worst value found at each radius, and the certified one."""
        return pd.DataFrame() if self.ball is None or self.ball.curve is None else self.ball.curve

    @cached_property
    def rows(self) -> pd.DataFrame | None:
        """The test rows under `any`, in their given order; or None if the samples are no rows."""
        return None if self.ball is None else self.rows_under("any")

    @cached_property
    def moved_columns(self) -> pd.DataFrame | None:
        """For a table under `any`: how each column moved, and its share of the damage."""
        return breakdown.moved_columns(self)

    @cached_property
    def groups(self) -> pd.DataFrame | None:
        """The metric under `any` by the values of the columns that were named as `groups`."""
        return breakdown.groups(self)

    @cached_property
    def rules(self) -> pd.DataFrame | None:
        """For a table: how each column may change, and its unit of distance."""
        schema = self.problem.schema
        return describe_rules(schema.columns or []) if schema.kind == "table" else None

    def points_under(self, shift: str) -> Tensor | None:
        """Where a shift moves the test samples, in their given order, if all of them were kept."""
        points = self._points(self.worst_shifts[shift])
        if points is None:
            return None
        # The samples of some models end in their row's number.
        return self.problem.as_given(points[:, : self.problem.schema.shape[0]])

    def rows_under(self, shift: str) -> pd.DataFrame | None:
        """The same as rows. A shift that only reweights leaves out those with no weight."""
        worst, problem = self.worst_shifts[shift], self.problem
        points = self._points(worst)
        if points is None or points.ndim != 2:
            return None
        order = problem.as_given(np.arange(len(points)))
        if problem.rows is not None:
            rows = problem.rows.given(order, points[order])
        elif isinstance(problem.target, Estimator):
            rows = pd.DataFrame(problem.target.inputs(points)[order])
        else:
            rows = pd.DataFrame(points.double().numpy()[order])
        if problem.background.index is not None:
            rows = rows.set_axis(problem.background.index)
        weights = worst.shift.weights
        return rows if weights is None else rows[weights.numpy()[order] > 0]

    def gate(
        self,
        *,
        fail_under: float | None = None,
        fail_over: float | None = None,
        fail_on: str = "attacked",
    ) -> Verdict:
        """Judge it as `flowdro attack` does with these flags.

        Returns:
            Whether it `passed`, a `text` that says why, and the smallest `radius` that fails.
        """
        return Gate(fail_under, fail_over, fail_on).judge(self.answer)

    @cached_property
    def answer(self) -> Answer:
        """The first screen."""
        return wording.answer(self)

    @cached_property
    def summary(self) -> Summary:
        """All that the terminal and the page say of it."""
        tables = wording.tables(self, self.moved_columns, self.groups)
        return wording.summary(self, self.answer, tables)

    def report(self, path: str | Path) -> None:
        """Write one self-contained HTML page."""
        write_text(Path(path).expanduser(), self._page)

    @cached_property
    def _page(self) -> str:
        # Only a page needs matplotlib, which is slow to import.
        from flowdro.assessment.plots import plots
        from flowdro.reporting.style import render

        pictures = [(render(draw)[0], caption) for _, caption, draw in plots(self)]
        return page_html("flowdro.assess", self.summary, pictures, wording.glossary(self))

    def _points(self, worst: WorstShift) -> Tensor | None:
        points = worst.result.moved
        return points if len(points) == len(self.problem.test) else None

    def _repr_html_(self) -> str:
        page = html.escape(self._page)
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 44rem; border: 0"></iframe>'

    def __repr__(self) -> str:
        answer = self.answer
        figures = ", ".join(f"{step.name}={answer.written(step)}" for step in answer.steps)
        return f"Assessment({answer.scale.label}: {figures})"
