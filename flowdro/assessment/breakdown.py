"""Where the damage of a table's worst case comes from, and on whom it falls."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowdro.assessment.findings import Findings
from flowdro.attacks.result import AttackResult
from flowdro.base.errors import InputError, unknown
from flowdro.base.text import name_key
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.metrics.base import Answers
from flowdro.metrics.registry import METRICS

# A numeric column with more values than this is grouped by its quartiles.
_MOST_GROUPS = 12
_MOVED_COLUMNS = [
    "column",
    "rows_moved",
    "share_up",
    "median_change",
    "commonest_new",
    "share_of_budget",
    "share_of_damage",
]


def column_place(rows: TableRows | None, name: str, key: str) -> int:
    """The place of the column that the setting `key` names, which may be any of the table's."""
    if rows is None:
        raise InputError(f"{key} names a column, and the data is no table. Leave it out.")
    names = [name_key(str(each)) for each in rows.frame.columns]
    if name_key(str(name)) not in names:
        raise unknown(f"column for {key}", str(name), map(str, rows.frame.columns))
    return names.index(name_key(str(name)))


def moved_columns(findings: Findings) -> pd.DataFrame | None:
    """How each column moved, and its shares of the budget and of the damage."""
    rows, ball = findings.problem.rows, findings.ball
    if rows is None or ball is None or ball.shift.points is None:
        return None
    target, x, moved = findings.problem.target, findings.clean_result.moved, ball.shift.points
    costs = target.domain.costs(x.to(target.device), moved.to(target.device)).cpu().double()
    places = (moved != x).any(dim=0).nonzero()[:, 0].tolist()
    damages = _damages(findings, ball.result, costs, places) if places else torch.zeros(0)
    lines = []
    for at, damage in zip(places, damages.tolist(), strict=True):
        column, is_moved = rows.columns[at], moved[:, at] != x[:, at]
        line = {"column": column.name, "rows_moved": is_moved.double().mean().item()}
        if column.categories is None:
            change = (moved - x)[is_moved, at].double()
            line["share_up"] = (change > 0).double().mean().item()
            line["median_change"] = change.abs().median().item()
        else:
            line["commonest_new"] = column.categories[int(moved[is_moved, at].mode().values)]
        line["share_of_budget"] = (costs[:, at].sum() / costs.sum()).item()
        lines.append(line | {"share_of_damage": damage})
    table = pd.DataFrame(lines, columns=_MOVED_COLUMNS)
    return table.sort_values("share_of_damage", ascending=False, kind="stable", ignore_index=True)


@torch.no_grad()
def _damages(findings: Findings, worst: AttackResult, costs: Tensor, places: list[int]) -> Tensor:
    """Each row's harm goes to its columns by how far the model's score falls without each.

    The score is what matters, since any column at all undoes a row that lies just past the
    boundary. For a linear model, these are the columns' own parts of the change in its logit.
    """
    evaluator, clean, metric = findings.evaluator, findings.clean_result, findings.metric

    def scores(points: Tensor) -> Tensor:
        batches = evaluator.batches()
        outputs = ((evaluator.target.output(points[rows].to(x)), y) for rows, x, y in batches)
        return torch.cat([evaluator.objective.score(*pair).cpu() for pair in outputs]).double()

    def without(at: int) -> Tensor:
        points = worst.moved.clone()
        points[:, at] = clean.moved[:, at]
        return scores(points)

    moved_scores = scores(worst.moved)
    parts = torch.stack([moved_scores - without(at) for at in places], dim=1).clamp(min=0)
    # Where no column matters alone, they count by how far each moved.
    parts = parts.where(parts.sum(dim=1, keepdim=True) > 0, costs[:, places])
    parts = (parts / parts.sum(dim=1, keepdim=True)).nan_to_num(0)

    weights = torch.ones(len(parts)).double() if evaluator.weights is None else evaluator.weights
    both = Answers.joined([clean.answers, worst.answers])
    before, after = metric.gradient(both, torch.cat([weights, weights])).chunk(2)
    harms = (metric.harm(1) * weights * (after - before)).clamp(min=0)
    damages = harms @ parts
    return (damages / damages.sum()).nan_to_num(0)


def groups(findings: Findings) -> pd.DataFrame | None:
    """The metric, clean and at its worst, by each row's values before the attack."""
    rows, ball, weights = findings.problem.rows, findings.ball, findings.problem.weights
    if rows is None or ball is None or not findings.settings.groups:
        return None
    results = {"clean_": findings.clean_result, "": ball.result}
    usual = "risk" if ball.result.prediction is None else "accuracy"
    metrics = {usual: METRICS[usual](usual), findings.metric.name: findings.metric}
    lines = []
    for name in findings.settings.groups:
        cells = rows.frame.iloc[:, column_place(rows, name, "groups")]
        for label, members in _grouped(cells.reset_index(drop=True)):
            own_weights = None if weights is None else weights[members]
            line = {"column": name, "group": label, "n": len(members)}
            for metric in metrics.values():
                for prefix, result in results.items():
                    line[prefix + metric.name] = metric.value(result.answers[members], own_weights)
            lines.append(line | {"w2": ball.result.cost[members].double().mean().sqrt().item()})
    return pd.DataFrame(lines)


def _grouped(cells: pd.Series) -> Iterator[tuple[str, Tensor]]:
    """Each group's name and members: in the order of the values, and the missing ones last."""
    is_binned = cells.dtype.kind in "iuf" and cells.nunique() > _MOST_GROUPS
    keys = pd.qcut(cells, 4, labels=False, duplicates="drop") if is_binned else cells
    for key, members in cells.groupby(keys, sort=True, observed=True):
        ends = [members.min(), members.max()] if is_binned else [key]
        label = " to ".join(dict.fromkeys(_written(end) for end in ends))
        yield label, torch.tensor(members.index.to_numpy())
    if cells.isna().any():
        yield "(missing)", torch.from_numpy(np.flatnonzero(cells.isna()))


def _written(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:.0f}" if abs(float(value)) >= 1e4 else f"{value:.5g}"
