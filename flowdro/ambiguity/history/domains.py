"""What each past domain says of the model: its real figure there, or else a replay."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from flowdro.ambiguity.history.past import LEAST_ROWS
from flowdro.ambiguity.history.replay import replay_with_labels, replays_without_labels
from flowdro.ambiguity.population import Population, features_of, readable
from flowdro.problem.real_data import PastData, RealSample


@dataclass(frozen=True, eq=False)
class PastDomain:
    """One site or period, as the `parts` that the model has and has not seen."""

    name: str
    parts: list[RealSample]
    test: Population

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def is_seen(self) -> bool:
        """Whether the model was trained on some of it."""
        return any(part.trained_on for part in self.parts)

    @property
    def has_labels(self) -> bool:
        return len(self._labelled) >= LEAST_ROWS

    @cached_property
    def features(self) -> pd.DataFrame:
        return features_of(self._largest.x, self.test.problem.schema)

    @cached_property
    def real(self) -> Population | None:
        """Its labelled rows that the model has not seen, if they are enough to give the metric."""
        unseen = [part.where(part.labelled()) for part in self.parts if not part.trained_on]
        return _worst([self.test.of(part) for part in unseen if len(part) >= LEAST_ROWS])

    @cached_property
    def replayed(self) -> Population | None:
        """The test data under its shift, by its labels."""
        labelled = self.test.of(self._labelled)
        return None if labelled.lacks_a_class else _worst([replay_with_labels(self.test, labelled)])

    @cached_property
    def guessed(self) -> Population | None:
        """The test data under its shift, by its features alone."""
        if len(self._largest) < LEAST_ROWS:
            return None
        return _worst(replays_without_labels(self.test, self.test.of(self._largest)))

    @property
    def _largest(self) -> RealSample:
        return max(self.parts, key=len)

    @cached_property
    def _labelled(self) -> RealSample:
        return max((part.where(part.labelled()) for part in self.parts), key=len)


def past_domains(past: PastData, test: Population) -> list[PastDomain]:
    """The domains in their order, with the rows that the model can be given."""
    parts: dict[str, list[RealSample]] = {}
    for sample in past.samples:
        parts.setdefault(sample.name, []).append(sample.where(readable(sample, test.problem)))
    return [PastDomain(name, own, test) for name, own in parts.items()]


def _worst(populations: Sequence[Population]) -> Population | None:
    """The one of the greatest harm, among those where the metric is defined."""
    defined = [each for each in populations if not math.isnan(each.harm)]
    return max(defined, key=lambda each: each.harm, default=None)
