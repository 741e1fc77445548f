"""Which columns differ between two samples by more than chance, and how."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

# The chance of naming any column where none has moved.
_LEVEL = 0.01
# Numbers that are this many times greater or smaller are more likely in other units.
_OTHER_UNITS = 8


class Difference(NamedTuple):
    """One way in which a column differs.

    Attributes:
        size: The greatest change in the share of the rows below a value, or in some categories.
    """

    column: str
    change: str
    size: float
    p_value: float


def moved_columns(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """The `Difference`s that pass Bonferroni's correction, the greatest first.

    Numbers are compared by Kolmogorov and Smirnov's test, and categories and gaps by the χ² test.
    """
    tried = [each for name in before for each in _changes(name, before[name], after[name])]
    table = pd.DataFrame(tried, columns=Difference._fields).astype(
        {"size": float, "p_value": float}
    )
    table = table[table["p_value"] * len(table) < _LEVEL]
    return table.sort_values("size", ascending=False, kind="stable").reset_index(drop=True)


def in_words(moved: pd.DataFrame, most: int) -> str:
    """The first rows of `moved_columns`, as a phrase."""
    words = [f"{row.column} ({row.change})" for row in moved[:most].itertuples()]
    return ", ".join(words + ([f"and {len(moved) - most} more"] if len(moved) > most else []))


def unit_notes(before: pd.DataFrame, after: pd.DataFrame, name: str) -> Iterator[str]:
    """A warning for each column whose level and spread have both changed manyfold."""
    columns = before.select_dtypes("number").columns
    old, new = (rows[columns].abs().quantile([0.25, 0.5, 0.75]) for rows in (before, after))
    levels = new.loc[0.5] / old.loc[0.5]
    spreads = (new.max() - new.min()) / (old.max() - old.min())
    grown = (levels > _OTHER_UNITS) & (spreads > _OTHER_UNITS)
    shrunk = (levels < 1 / _OTHER_UNITS) & (spreads < 1 / _OTHER_UNITS)
    # A column that is mostly zero, or was constant, has no scale to compare.
    has_scale = (old.min() > 0) & (new.min() > 0) & np.isfinite(spreads)
    for column, ratio in levels[(grown | shrunk) & has_scale].items():
        yield (
            f"In {name}, {column!r} is about {_short(ratio, 2)} times what it is in the data. If "
            "it is in other units, convert it and run again."
        )


def _changes(name: str, before: pd.Series, after: pd.Series) -> Iterator[Difference]:
    gaps = before.isna(), after.isna()
    if gaps[0].any() or gaps[1].any():
        old, new = (each.mean() for each in gaps)
        yield Difference(name, f"missing {old:.0%} → {new:.0%}", abs(new - old), _chi_square(*gaps))
    before, after = before.dropna(), after.dropna()
    if before.empty or after.empty:
        return
    if before.dtype == "category":
        old, new = (each.value_counts(normalize=True, sort=False) for each in (before, after))
        most = (new - old).idxmax()
        change = f"{most} {old[most]:.0%} → {new[most]:.0%}"
        yield Difference(name, change, (new - old).abs().sum() / 2, _chi_square(before, after))
        return
    test = stats.ks_2samp(before, after, method="asymp")
    spreads = [each.std(ddof=0) if each.nunique() > 1 else 0.0 for each in (before, after)]
    if abs(after.mean() - before.mean()) >= abs(spreads[1] - spreads[0]) / 2:
        change = f"mean {_from_to(before.mean(), after.mean())}"
    else:
        change = f"spread {_from_to(*spreads)}"
    yield Difference(name, change, test.statistic, test.pvalue)


def _chi_square(before: pd.Series, after: pd.Series) -> float:
    counts = pd.concat([before.value_counts(), after.value_counts()], axis=1).fillna(0).to_numpy()
    # The test needs about five rows in each cell, so the rare categories count as one.
    rare = counts.sum(axis=1) * min(len(before), len(after)) < 5 * counts.sum()
    counts = np.vstack([counts[~rare], counts[rare].sum(axis=0)])
    return stats.chi2_contingency(counts[counts.any(axis=1)]).pvalue


def _from_to(old: float, new: float) -> str:
    """Both numbers, with as many digits as it takes to tell them apart."""
    digits = next((each for each in range(3, 12) if _short(old, each) != _short(new, each)), 3)
    return f"{_short(old, digits)} → {_short(new, digits)}"


def _short(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"
