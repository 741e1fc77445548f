"""A table as a network's inputs: by a public schema, or else by statistics of its private rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import labels
from flowdro.datamodules.core.labels import Labels
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.origins import extremes, rounding_notes
from flowdro.datamodules.core.partition import capped, three_ways
from flowdro.datamodules.core.samples import Samples, StreamedSamples
from flowdro.datamodules.core.schema import Schema
from flowdro.datamodules.core.splits import Splits
from flowdro.datamodules.formats.tables.file import Chunk, TableFile, open_table
from flowdro.datamodules.formats.tables.parser import CellParser, no_label
from flowdro.datamodules.formats.tables.survey import TableSurvey
from flowdro.privacy.dp.preprocessing import Feature, OneHot, Scaled, encode
from flowdro.privacy.dp.public_schema import PublicSchema, category_key


def standardised(splits: Splits) -> tuple[Splits, list[Feature]]:
    """A table that was read with no schema, in training standard deviations and one-hot codes."""
    features: list[Feature] = [
        Scaled(c.name, c.mean, c.std) if c.categories is None else OneHot(c.name, c.categories)
        for c in splits.schema.columns or ()
    ]
    notes = [note for note in splits.notes if note not in splits.on_movement]
    parts = [splits.train, splits.val, splits.test]
    return _encoded(parts, features, splits.schema.classes, notes), features


def read_by_schema(source: DataSource, schema: PublicSchema) -> Splits:
    """The schema's columns alone, with each row's features depending on no other row."""
    for key in ("classes", "categorical", "drop", "keep"):
        if getattr(source.loader, key):
            raise InputError(f"the schema decides what --loader.{key} would. Leave that out.")
    notes: list[str] = []
    files = [_rows(path, source, schema, notes) for path in source.files()]
    # A split in proportion to the classes would let one row's label move other rows.
    parts = [capped(part, source) for part in three_ways(files, source, stratified=False)]
    return _encoded(parts, schema.features, schema.classes, notes)


def _encoded(
    parts: Sequence[Samples], features: list[Feature], classes: list[str] | None, notes: list[str]
) -> Splits:
    def encoded(part: Samples) -> Samples:
        return StreamedSamples(
            lambda at: encode(features, part.batch(at)[0]), labels(part)
        ).loaded()

    train, val, test = map(encoded, parts)
    return Splits(train, val, test, Schema("table", tuple(train[0][0].shape), classes), notes)


def _rows(
    path: Path, source: DataSource, schema: PublicSchema, notes: list[str]
) -> StreamedSamples:
    """The labelled rows, as raw numbers and indices of categories. NaN stands for neither."""
    names, loader = [feature.name for feature in schema.features], source.loader
    table = open_table(path, [*names, source.label or ""], loader.separator, loader.encoding)
    label, places = table.index(source.label or ""), [table.index(name) for name in names]
    if label in places:
        raise InputError(f"the schema lists the label {source.label!r} as a column. Remove it.")
    chunks = list(table.chunks())
    kept = [c for chunk in chunks if (c := chunk.having(label, no_label(schema.classes))).rows]
    if not kept:
        raise InputError(f"no row of {path} has a value for {source.label!r}. Give labelled rows.")
    parser, values = raw_values(table, kept, schema.features, loader.decimal)
    y = torch.cat([parser.labels(chunk, label, Labels(schema.classes, [])) for chunk in kept])
    x = torch.from_numpy(values).float()
    if skipped := sum(len(chunk.rows) for chunk in chunks) + len(table.remarks) - len(y):
        notes.append(f"{skipped:,} lines of {path} hold no labelled row and are skipped.")
    notes += table.notes + rounding_notes(names, *extremes([values]))
    for feature, column in zip(schema.features, x.T, strict=True):
        if isinstance(feature, OneHot) and column.isnan().sum() > len(column) / 2:
            raise InputError(
                f"most values of {feature.name!r} in {path} are none of the schema's categories. "
                "List them all, or for numbers give a range such as {low: 0, high: 99}."
            )
    notes += misfit_notes(path, schema.features, x)
    return StreamedSamples(x.__getitem__, y)


def raw_values(
    table: TableFile, chunks: Sequence[Chunk], features: Sequence[Feature], decimal: str | None
) -> tuple[CellParser, np.ndarray]:
    """The table's parser, and each row's numbers and indices of categories. NaN is neither."""
    numeric = [feature.name for feature in features if isinstance(feature, Scaled)]
    parser = CellParser(table, decimal or TableSurvey(table, chunks).decimal(numeric), [])
    columns = [
        np.concatenate([_column(parser, chunk, f, table.index(f.name)) for chunk in chunks])
        for f in features
    ]
    return parser, np.stack(columns, axis=1)


def misfit_notes(path: Path, features: Sequence[Feature], x: Tensor) -> list[str]:
    """A sentence on the raw values that the features change, if there are any."""
    misfits = "; ".join(_misfits(features, x))
    return [f"In {path}, some values do not fit the schema: {misfits}."] if misfits else []


def _column(parser: CellParser, chunk: Chunk, feature: Feature, place: int) -> np.ndarray:
    if isinstance(feature, Scaled):
        return parser.numbers(chunk, place)
    index = {category_key(name): code for code, name in enumerate(feature.categories)}
    cells = chunk.column(place)
    codes = {cell: index.get(category_key(cell), np.nan) for cell in set(cells)}
    # Without a schema, categories may differ in their letter case alone.
    codes |= {name: code for code, name in enumerate(feature.categories)}
    return np.array([codes[cell] for cell in cells], dtype=np.float64)


def _misfits(features: Sequence[Feature], x: Tensor) -> Iterator[str]:
    for feature, values in zip(features, x.T, strict=True):
        name, absent = feature.name, int(values.isnan().sum())
        if isinstance(feature, OneHot):
            counts = {"in no category": absent}
        else:
            low, high = feature.limits or (-np.inf, np.inf)
            outside = int(((values < low) | (values > high)).sum())
            counts = {"missing, and set to the middle of its range": absent, "clamped": outside}
        yield from (f"{n:,} of {name!r} {fate}" for fate, n in counts.items() if n)
