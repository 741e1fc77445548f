"""What reading has done to the private rows. All of this is exact, and none of it is private."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowdro.base.text import name_key
from flowdro.datamodules.core.iteration import labels
from flowdro.privacy.inputs.misfits import misfits
from flowdro.privacy.inputs.preprocessing import Scaled
from flowdro.privacy.inputs.records import Declared, Records, Rows, open_records
from flowdro.privacy.inputs.schema import PublicSchema
from flowdro.privacy.inputs.tables import TextTable

# A column that spans less of its range than this is nearly lost in the noise.
_NARROW = 0.05


@dataclass(frozen=True)
class SchemaFit:
    """The counts of the `rows` and of the `usable` ones, a table of `misfits`, and `notes`."""

    rows: int
    usable: int
    misfits: list[dict[str, str]]
    notes: list[str]


def compare(data: Any, declared: Declared) -> SchemaFit:
    """Read the data as `flowdro.tune` does, and describe it."""
    records = open_records(data, declared)
    rows, schema, table = records.read(), declared.schema, records.table
    assert schema is not None
    notes = [*_on_labels(rows, schema), *_on_people(records)]
    if table is None:
        found = _of_samples(rows)
        notes += _on_samples(records, rows)
    else:
        found = [*_of_table(table, schema, declared.label or "", rows.usable)]
        notes += _on_columns(table, schema, declared)
    usable = rows.usable if records.people is None else rows.usable & (records.people >= 0)
    return SchemaFit(records.count, int(usable.sum()), found, notes)


def _of_table(
    table: TextTable, schema: PublicSchema, label: str, usable: np.ndarray
) -> Iterator[dict[str, str]]:
    fates = {feature.name: misfits(table, feature) for feature in schema.features}
    fates[label] = {"no label: the row is not used": np.flatnonzero(~usable)}
    if schema.quantity is not None:
        clamped = misfits(table, Scaled(label, 0, 1, schema.quantity.limits)).get("clamped")
        fates[label] |= {} if clamped is None else {"clamped": clamped}
    if table.broken:
        fate = "not a cell for each column: the row is not used"
        yield _entry("all", fate, len(table.broken), f"line {table.lines[table.broken[0]]}")
    for name, by_fate in fates.items():
        cells = table.column(name)
        for fate, found in by_fate.items():
            rows = np.setdiff1d(found, table.broken).astype(int)
            if len(rows):
                commonest = Counter(cells[row] for row in rows).most_common(3)
                shown = ", ".join(repr(cell[:40]) for cell, _ in commonest)
                yield _entry(name, fate, len(rows), f"line {table.lines[rows[0]]}; {shown}")


def _of_samples(rows: Rows) -> list[dict[str, str]]:
    lost = np.flatnonzero(~rows.usable)
    fate = "unreadable, or no label: the row is not used"
    return [_entry("all", fate, len(lost), f"index {lost[0]}")] if len(lost) else []


def _entry(column: str, fate: str, count: int, example: str) -> dict[str, str]:
    return {"column": column, "what happens": fate, "rows": f"{count:,}", "such as": example}


def _on_labels(rows: Rows, schema: PublicSchema) -> Iterator[str]:
    if schema.classes is not None:
        counts = np.bincount(labels(rows.samples)[rows.usable], minlength=len(schema.classes))
        pairs = zip(schema.classes, counts, strict=True)
        yield f"Rows of each class: {', '.join(f'{name!r} {count:,}' for name, count in pairs)}."


def _on_people(records: Records) -> Iterator[str]:
    if records.people is not None:
        sizes = np.bincount(records.people[records.people >= 0])
        yield (
            f"Of {len(sizes):,} people, {(sizes > 1).sum():,} have several rows, and one has "
            f"{sizes.max():,}. {(records.people < 0).sum():,} rows name nobody, and are not used."
        )


def _on_samples(records: Records, rows: Rows) -> Iterator[str]:
    batches = (rows.samples.batch(indices)[0] for indices in rows.samples.chunks())
    ends = np.array([[x.min().item(), x.max().item()] for x in batches])
    given = records.preprocessing
    yield (
        f"Each row is read as an {given['kind']} of shape {tuple(given['shape'])}, and the values "
        f"run from {ends.min():.4g} to {ends.max():.4g}. The default settings suit values between "
        "about −1 and 1, so scale others by public constants."
    )


def _on_columns(table: TextTable, schema: PublicSchema, declared: Declared) -> Iterator[str]:
    named: Sequence[Any] = [*(f.name for f in schema.features), declared.label, declared.person]
    used = {name_key(name) for name in named if isinstance(name, str)}
    unused = [name for name in table.names if name and name_key(name) not in used]
    if unused:
        yield f"These columns are not read: {', '.join(map(repr, unused))}."
    for feature in schema.features:
        cells = table.column(feature.name)
        if any("\ufffd" in cell for cell in cells):
            yield f"Some cells of {feature.name!r} are in another encoding. Set --loader.encoding."
        if not isinstance(feature, Scaled):
            continue
        if table.decimal is None and all(any(mark in cell for cell in cells) for mark in ".,"):
            yield f"{feature.name!r} has both points and commas. Set --loader.decimal."
        values = feature.read(cells, table.decimal)
        values = values[~np.isnan(values)]
        if len(values) and np.ptp(values) < _NARROW * 2 * feature.scale:
            yield (
                f"{feature.name!r} runs only from {values.min():.6g} to {values.max():.6g}, a "
                "small part of its range. Check its units."
            )
