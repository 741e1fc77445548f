"""One figure for each past domain, and the prediction bounds that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from flowdro.ambiguity.history.domains import PastDomain
from flowdro.ambiguity.history.forecast import prediction_bound
from flowdro.ambiguity.population import Population

# Where no domain has labels, changes that the features do not show are given a standard deviation
# of this part of the clean error.
_UNSEEN_CHANGE = 0.4


@dataclass(frozen=True)
class Series:
    """Past domains, each with the population that stands for it."""

    domains: list[PastDomain]
    populations: list[Population]
    test: Population
    confidence: float
    ordered: bool

    @property
    def is_guessed(self) -> bool:
        """Whether no domain has labels."""
        return not any(each.has_labels for each in self.domains)

    @property
    def sources(self) -> list[str]:
        """Whether each figure is `real` or `replayed`."""
        pairs = zip(self.domains, self.populations, strict=True)
        return ["real" if population is domain.real else "replayed" for domain, population in pairs]

    @cached_property
    def harms(self) -> np.ndarray:
        """Each domain's harm. Labelled domains show how far off the guesses for the others are."""
        harms = np.array([each.harm for each in self.populations])
        has_labels = np.array([each.has_labels for each in self.domains])
        if has_labels.any() and not has_labels.all():
            guesses = [each.guessed for each in self.domains]
            misses = harms - [np.nan if each is None else each.harm for each in guesses]
            harms[~has_labels] += np.nan_to_num(misses[has_labels]).mean()
        return harms

    @cached_property
    def errors(self) -> np.ndarray:
        return np.array([each.standard_error for each in self.populations])

    def bound(self, among: np.ndarray | slice = slice(None)) -> float:
        """The harm that the next domain should stay below, judging by some of the domains."""
        metric, clean = self.test.evaluator.metric, self.test.value()
        error = 1 - clean if metric.is_share and metric.higher_is_better else abs(clean)
        return prediction_bound(
            self.harms[among],
            self.errors[among],
            self.test.harm,
            self.confidence,
            ordered=self.ordered,
            allowance=_UNSEEN_CHANGE * error if self.is_guessed else 0.0,
        )

    def back_test(self) -> np.ndarray:
        """Each domain's bound from the earlier domains, or all others; NaN with fewer than two."""
        places = np.arange(len(self.domains))
        known = (places < at if self.ordered else places != at for at in places)
        return np.array([self.bound(each) if each.sum() >= 2 else np.nan for each in known])


def series_of(
    domains: Sequence[PastDomain], test: Population, confidence: float, ordered: bool
) -> list[Series]:
    """The ways to read the domains that leave at least two.

    Unseen rows of a domain that the model was trained on still flatter it, and so there is a second
    reading, in which such domains are replayed. A guess must not overrule what labels have shown,
    and so the labelled domains are also read alone.
    """

    def figure_of(domain: PastDomain, replays_seen: bool) -> Population | None:
        if not domain.has_labels:
            return domain.guessed
        if domain.is_seen and (replays_seen or domain.real is None):
            return domain.replayed
        return domain.real

    labelled = [each for each in domains if each.has_labels]
    choices = [domains] if len(labelled) == len(domains) else [domains, labelled]
    replays = [False, True] if any(each.is_seen for each in domains) else [False]
    readings = []
    for chosen, replays_seen in product(choices, replays):
        figures = [figure_of(each, replays_seen) for each in chosen]
        usable = [each for each, figure in zip(chosen, figures, strict=True) if figure is not None]
        if len(usable) >= 2:
            populations = [figure for figure in figures if figure is not None]
            readings.append(Series(usable, populations, test, confidence, ordered))
    return readings
