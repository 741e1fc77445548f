"""The results of tasks that differ only in their seeds, taken together."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from flowdro.jobs.registry import Job
from flowdro.jobs.sweep.plan import FinishedTask, described, shown
from flowdro.privacy.pareto.terms import terms_in
from flowdro.reporting.summary import cell

Rows = list[dict[str, str]]


def over_seeds(tasks: Sequence[FinishedTask]) -> dict[str, list[FinishedTask]]:
    """The tasks by the rest of their swept settings."""
    groups: dict[str, list[FinishedTask]] = {}
    for task in tasks:
        groups.setdefault(described(_unseeded(task)), []).append(task)
    return groups


def results(tasks: Sequence[FinishedTask], job: Job) -> tuple[Rows, dict[str, pd.DataFrame]]:
    """The rows to show, and for each curve a table of means with `_low` and `_high` columns."""
    rows, curves = [], dict[str, list[pd.DataFrame]]()
    for group in over_seeds(tasks).values():
        table, settings = pd.concat(_tables(group)), _unseeded(group[0])
        about = [key for key in job.keys if key in table]
        measures = [name for name in table.select_dtypes("number") if name not in about]
        grouped = table.groupby(about, sort=False, dropna=False)[measures]
        mean, spread = grouped.mean(), grouped.std()
        bounds = grouped.min().add_suffix("_low"), grouped.max().add_suffix("_high")
        curve = described({key: settings[key] for key in settings if key not in job.along})
        metrics = table["metric"].dropna().unique().tolist() if "metric" in table else []
        pooled = pd.concat([mean, *bounds], axis=1).reset_index()
        curves.setdefault(curve, []).append(pooled.assign(metric=metrics[0]) if metrics else pooled)

        shown_measures = dict.fromkeys([*metrics, *job.measures])
        columns = [*about, *(name for name in shown_measures if name in measures)]
        # A column may share a key's name and not its meaning, as `radius` does in a defence.
        swept = {
            f"config.{key}" if key in about else key: shown(value)
            for key, value in settings.items()
            if not (key in about and (key in job.along or isinstance(value, str)))
        }
        records = (part.reset_index().to_dict("records") for part in (mean, spread))
        for means, spreads in zip(*records, strict=True):
            cells = {c: _cell(c, means[c], None if c in about else spreads[c]) for c in columns}
            rows.append(swept | cells | {"seeds": str(len(group))})
    return _tidy(rows), {name: pd.concat(parts) for name, parts in curves.items()}


def searches(tasks: Sequence[FinishedTask]) -> tuple[Rows, dict[str, list[pd.DataFrame]]]:
    """A row for each kind of search, with its error at each level of ε, and its seeds' tables."""
    rows, curves = [], {}
    for name, group in over_seeds(tasks).items():
        curves[name] = tables = _tables(group)
        terms = terms_in(tables[0])
        row = {key: shown(value) for key, value in _unseeded(group[0]).items()}
        row["hypervolume"] = _mean("hypervolume", [t["hypervolume"].iloc[-1] for t in tables])
        for levels in zip(*(task.run.record["levels"] for task in group), strict=False):
            errors = [each[terms.fresh] for each in levels if each.get(terms.fresh) is not None]
            # A mean over the seeds that got there would hide those that did not.
            short = f"{len(errors)} of {len(group)} reached" if errors else "not reached"
            whole = len(errors) == len(group)
            limit = f"{terms.symbol} ≤ {levels[0]['limit']:g}"
            row[limit] = _mean("error", errors) if whole else short
        rows.append(row | {"seeds": str(len(group))})
    return _tidy(rows), curves


def _unseeded(task: FinishedTask) -> dict[str, Any]:
    return {key: value for key, value in task.swept.items() if key.rpartition(".")[2] != "seed"}


def _tables(tasks: Sequence[FinishedTask]) -> list[pd.DataFrame]:
    return [pd.read_csv(task.run.path / "results.csv") for task in tasks]


def _mean(column: str, values: Sequence[float]) -> str:
    series = pd.Series(values)
    return _cell(column, series.mean(), series.std())


def _cell(column: str, value: Any, spread: float | None) -> str:
    if pd.isna(value):
        return ""
    text = cell(column, str(value))
    if spread is None or pd.isna(spread):
        return text
    decimals = len(text.rstrip("%").partition(".")[2])
    form = "%" if text.endswith("%") else "e" if "e" in text else "f"
    return f"{text} ± {spread:.{min(decimals, 2) if form == 'e' else decimals}{form}}"


def _tidy(rows: Rows) -> Rows:
    """The same columns in every row, less those that are empty in all."""
    columns = dict.fromkeys(name for row in rows for name, text in row.items() if text)
    order = [name for name in rows[0] if name in columns] + [n for n in columns if n not in rows[0]]
    return [{name: row.get(name, "") for name in order} for row in rows]
