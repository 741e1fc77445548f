"""From a user's samples to past domains: their rows, their order, and what was trained on."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from flowdro.ambiguity.copies import TrainingCopies
from flowdro.base.errors import InputError
from flowdro.base.text import counted
from flowdro.datamodules.core.labels import listed
from flowdro.datamodules.formats.tables.frames import cells_of
from flowdro.problem.real_data import PastData, RealSample

LEAST_ROWS, _MOST_DOMAINS = 20, 1000
_CYCLES = {"day", "week", "month", "quarter"}
_TIME_WORDS = _CYCLES | {"date", "year", "yr", "time", "period", "wave", "yearmonth", "yyyymm"}
_LONGEST_CYCLE = 53


def past_data(samples: Sequence[RealSample], ordered: bool, column: str | None = None) -> PastData:
    """The samples as past domains, if at least two of those are large enough."""
    sizes = pd.Series(map(len, samples), [each.name for each in samples], int)
    sizes = sizes.groupby(level=0, sort=False).max()
    if (sizes >= LEAST_ROWS).sum() < 2:
        given = listed(f"{name} ({counted(size, 'row')})" for name, size in sizes.items())
        raise InputError(
            f"history needs two past sites or periods of {LEAST_ROWS} rows or more, and has "
            f"{given or 'none'}. Give more, merge small ones, or give a single one as reference."
        )
    return PastData(samples, ordered, column)


def by_domain(
    parts: Sequence[tuple[RealSample, pd.Series]], column: str, ordered: bool | None
) -> PastData:
    """Tables cut by the cells of their `column`.

    Args:
        ordered: By default, whether the cells are dates, or numbers under a name such as `year`.
            Domains go by their numbers or dates, and other text by its first row.
    """
    cells = pd.concat([cells for _, cells in parts], ignore_index=True)
    names = pd.Series(cells_of(cells)).str.strip()
    if (names == "").any():
        raise InputError(
            f"the column {column!r} is empty in {counted((names == '').sum(), 'row')}. Give each "
            "row its site or period, or remove those rows."
        )
    distinct = names.drop_duplicates()
    if len(distinct) > _MOST_DOMAINS:
        raise InputError(
            f"the column {column!r} has {len(distinct):,} values. Give one with a value for each "
            "site or period, such as the month in place of the time."
        )
    times, is_time = _times(distinct, cells, column)
    if is_time and ordered is not False and _may_wrap(times, column):
        times = _around_the_year(times, names[: len(parts[0][0])], column)
    samples = []
    for name in distinct[times.sort_values(kind="stable").index]:
        masks = torch.tensor((names == name).to_numpy()).split([len(part) for part, _ in parts])
        for (part, _), mask in zip(parts, masks, strict=True):
            if mask.any():
                samples.append(replace(part.where(mask), name=f"{column} {name}"))
    return past_data(samples, is_time if ordered is None else ordered, column)


def _times(distinct: pd.Series, cells: pd.Series, column: str) -> tuple[pd.Series, bool]:
    """What the domains are sorted by, and whether that is known to be time."""
    if cells.dtype == "category" and cells.cat.ordered:
        return cells.cat.codes[distinct.index], False
    numbers = pd.to_numeric(distinct, errors="coerce")
    if numbers.notna().all():
        return numbers, bool(_words(column) & _TIME_WORDS)
    dates = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
    if dates.notna().all():
        return dates, True
    return distinct.index.to_series(), False


def _words(column: str) -> set[str]:
    return set(re.findall("[a-z]+", column.lower()))


def _may_wrap(times: pd.Series, column: str) -> bool:
    """Whether they are numbers such as months, of which the least may come after the greatest."""
    is_cycle = times.dtype.kind in "iuf" and bool(_words(column) & _CYCLES)
    return is_cycle and times.min() <= 1 and times.max() <= _LONGEST_CYCLE


def _around_the_year(times: pd.Series, names: pd.Series, column: str) -> pd.Series:
    """The order of the rows if they run over a year's end, as 11, 12, 1 do; or else the numbers."""
    is_in_runs = (names != names.shift()).sum() == names.nunique()
    if is_in_runs and (times.diff() < 0).sum() == 1 and times.iloc[-1] < times.iloc[0]:
        return times.index.to_series()
    if times.sort_values().diff().max() > 2 * times.sort_values().diff().min():
        raise InputError(
            f"the column {column!r} has the values {listed(sorted(times.tolist()))}, which may run "
            "over the end of a year. Give it with the year, as in 2024-01, or set ordered to false."
        )
    return times


def with_training_rows_apart(past: PastData, training: Tensor, test: Tensor) -> PastData:
    """The same domains, where copies of the `training` samples are marked as trained on."""
    finder, samples = TrainingCopies(training, test), []
    for sample in past.samples:
        copies = finder.among(sample.samples)
        if copies.any():
            samples.append(replace(sample.where(copies), trained_on=True))
            sample = sample.where(~copies)
        if len(sample):
            samples.append(sample)
    return replace(past, samples=samples)
