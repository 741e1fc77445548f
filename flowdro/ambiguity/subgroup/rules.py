"""A few rules on columns that describe a given set of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

_MOST_RULES, _MOST_CONDITIONS, _MOST_CATEGORIES, _SEARCHED_ROWS = 3, 3, 20, 4000
# A condition or a rule must raise the F1 score of the description by this much.
_LEAST_GAIN = 0.025


@dataclass(frozen=True)
class Condition:
    """A test of one column, such as "age ≥ 60"."""

    column: str
    text: str
    test: Callable[[pd.Series], pd.Series]

    def holds(self, features: pd.DataFrame) -> np.ndarray:
        return self.test(features[self.column]).to_numpy(bool)


@dataclass(frozen=True)
class Rule:
    """Conditions that all hold."""

    conditions: list[Condition]

    def holds(self, features: pd.DataFrame) -> np.ndarray:
        return np.all([each.holds(features) for each in self.conditions], axis=0)

    def beginnings(self) -> list["Rule"]:
        """Its first condition, its first two, and so on up to the whole rule."""
        return [Rule(self.conditions[: count + 1]) for count in range(len(self.conditions))]

    def __str__(self) -> str:
        return " and ".join(each.text for each in self.conditions)


def describe_rows(features: pd.DataFrame, members: np.ndarray) -> list[Rule]:
    """Rules whose union matches the mask `members`, grown greedily by their F1 score.

    Example:
        >>> table = pd.DataFrame({"age": np.arange(100) // 2, "hours": np.arange(100) % 7})
        >>> print(*describe_rows(table, table.age.to_numpy() >= 39))
        age ≥ 39
    """
    rows = np.random.default_rng(0).permutation(len(features))[:_SEARCHED_ROWS]
    features, members = features.iloc[rows], members[rows]
    conditions = [each for name in features for each in _conditions(name, features[name])]
    if not conditions:
        return []
    masks = np.array([each.holds(features) for each in conditions])
    rules, covered, score = [], np.zeros_like(members), 0.0
    for _ in range(_MOST_RULES):
        chosen, grown = _grow(masks, members, covered)
        if not chosen or grown < score + _LEAST_GAIN:
            break
        rules.append(Rule([conditions[at] for at in chosen]))
        covered, score = covered | masks[chosen].all(axis=0), grown
    return rules


def _grow(masks: np.ndarray, members: np.ndarray, covered: np.ndarray) -> tuple[list[int], float]:
    """The conditions of one more rule, and the F1 score of the description with it."""
    chosen: list[int] = []
    score = 0.0
    for _ in range(_MOST_CONDITIONS):
        left = masks[chosen].all(axis=0) & ~covered
        hits = (covered & members).sum() + masks[:, left & members].sum(axis=1)
        sizes = covered.sum() + masks[:, left].sum(axis=1)
        scores = 2 * hits / (sizes + members.sum())
        if chosen and scores.max() < score + _LEAST_GAIN:
            break
        # A rule's first condition is judged by what it separates, as later ones will narrow it.
        best = scores.argmax() if chosen else _separation(masks[:, left], members[left]).argmax()
        chosen.append(int(best))
        score = scores[best]
    return chosen, score


def _separation(masks: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The share of the members that each mask holds, less its share of the other rows."""
    inside = masks[:, members].sum(axis=1) / max(members.sum(), 1)
    return inside - masks[:, ~members].sum(axis=1) / max((~members).sum(), 1)


def _conditions(name: str, cells: pd.Series) -> Iterator[Condition]:
    if cells.isna().any():
        yield Condition(name, f"{name} is missing", pd.Series.isna)
        yield Condition(name, f"{name} is given", pd.Series.notna)
    if cells.nunique() < 2:
        return
    if cells.dtype == "category":
        for value in cells.value_counts().index[:_MOST_CATEGORIES]:
            yield Condition(name, f"{name} is {value}", partial(pd.Series.eq, other=value))
            yield Condition(name, f"{name} is not {value}", partial(pd.Series.ne, other=value))
        return
    cuts = cells.quantile(np.linspace(0, 1, 41), interpolation="lower").to_numpy()
    # A cut is rounded before it is tried, so that the text is the rule.
    digits = 2 - int(np.floor(np.log10(np.diff(np.unique(cuts)).mean() * 10)))
    for cut in np.unique(cuts.round(digits)):
        yield Condition(name, f"{name} ≥ {cut:,.12g}", partial(pd.Series.ge, other=cut))
        yield Condition(name, f"{name} ≤ {cut:,.12g}", partial(pd.Series.le, other=cut))
