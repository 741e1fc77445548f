"""The first screen of an assessment, as plain values that a run's record can hold."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from flowdro.metrics.scale import Scale


@dataclass(frozen=True)
class Step:
    """One figure on the ladder that leads from the clean data to the proved bound.

    Attributes:
        name: `clean`, an ambiguity set's name, or `certified`.
        question: What the figure answers.
        value: The metric, or None if there is no such figure.
        description: One plain sentence on it.
        is_bound: Whether it is proved rather than measured.
        is_observed: Whether it was measured on real data of a shift that has happened.
        curve: Each (radius, value) at which the figure gets worse.
        changes: Each (value, shift in words) along that curve, if the shifts can be said so.
    """

    name: str
    title: str
    question: str
    value: float | None
    description: str
    se: float | None = None
    is_bound: bool = False
    is_observed: bool = False
    curve: list[tuple[float, float]] = field(default_factory=list)
    changes: list[tuple[float, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Verdict:
    """What a release gate has decided.

    Attributes:
        radius: The smallest at which the gate was found to fail, if any is known.
    """

    passed: bool
    text: str
    radius: float | None = None

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Answer:
    """The ladder of figures for one metric."""

    scale: Scale
    steps: list[Step]

    def step(self, name: str) -> Step | None:
        """The step of that name, if there is one."""
        return next((step for step in self.steps if step.name == name), None)

    def written(self, step: Step) -> str:
        """A step's figure, rounded as it is wherever it is shown."""
        if step.value is None:
            return "none"
        if step.is_bound:
            return self.scale.written_bound(step.value)
        return self.scale.written(step.value)

    def margin(self, step: Step) -> str:
        """Half the width of a step's 95% interval, if it has one."""
        if step.value is None or not step.se or not math.isfinite(step.se):
            return ""
        return "± " + self.scale.written_difference(1.96 * step.se).removeprefix("+")

    def length(self, step: Step) -> float:
        """A step's figure as a share of the longest that a bar could show."""
        longest = max(abs(each.value or 0) for each in self.steps)
        return abs(step.value or 0) / (1 if self.scale.is_share else longest or 1)

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(Scale(**record["scale"]), [Step(**step) for step in record["steps"]])
