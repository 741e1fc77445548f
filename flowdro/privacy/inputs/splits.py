"""A table as the three splits of a search, by a public schema or by statistics of its rows."""

from collections.abc import Sequence

import numpy as np
import torch

from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import labels
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.partition import capped, divide
from flowdro.datamodules.core.samples import Samples, StreamedSamples, TensorSamples
from flowdro.datamodules.core.schema import Schema
from flowdro.datamodules.core.splits import Splits
from flowdro.privacy.inputs.misfits import misfit_notes, misfits
from flowdro.privacy.inputs.preprocessing import Feature, OneHot, Scaled, encode
from flowdro.privacy.inputs.records import Declared, open_records
from flowdro.privacy.inputs.schema import PublicSchema
from flowdro.privacy.inputs.tables import TextTable

_NO_LABEL = -1


def standardised(splits: Splits) -> tuple[Splits, list[Feature]]:
    """A table that was read with no schema, in training standard deviations and one-hot codes."""
    features: list[Feature] = [
        Scaled(c.name, c.mean, c.std) if c.categories is None else OneHot(c.name, c.categories)
        for c in splits.schema.columns or ()
    ]

    def encoded(part: Samples) -> Samples:
        def read(indices: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(encode(features, part.batch(indices)[0].numpy()))

        return StreamedSamples(read, labels(part)).loaded()

    notes = [note for note in splits.notes if note not in splits.on_movement]
    parts = [*map(encoded, (splits.train, splits.val, splits.test))]
    return _splits(parts, splits.schema.classes, notes), features


def read_by_schema(source: DataSource, schema: PublicSchema) -> tuple[Splits, np.ndarray]:
    """The splits, and which training rows have a label. The others count, and are not used."""
    if schema.classes is None:
        raise InputError("a search is for classification. List `classes`, or use flowdro tune.")
    files, notes = [], []
    for path in source.files():
        records = open_records(path, Declared(schema, source.label, None, source.loader))
        samples, usable = records.read()
        assert records.table is not None
        notes += _checked(records.table, schema.features, usable)
        x, y = samples.stored(torch.arange(len(samples)))
        files.append(TensorSamples(x, y.masked_fill(torch.from_numpy(~usable), _NO_LABEL)))
    data, *test = files
    fractions = [source.loader.val_fraction, *([] if test else [source.loader.test_fraction])]
    # A split in proportion to the classes would let one row's label move other rows.
    parts = [*map(data.subset, divide(torch.zeros(len(data)), fractions, source.seed)), *test]
    train, val, held = (capped(part, source) for part in parts)
    x, y = train.stored(torch.arange(len(train)))
    parts = [TensorSamples(x, y.clamp(min=0)), _labelled(val), _labelled(held)]
    return _splits(parts, schema.classes, notes), (y != _NO_LABEL).numpy()


def _checked(table: TextTable, features: Sequence[Feature], usable: np.ndarray) -> list[str]:
    """A search shows exact errors anyway, so it may refuse a schema that fits few of the rows."""
    remedy = "Correct the schema: flowdro check compares it with the data."
    if usable.mean() < 0.5:
        raise InputError(f"most labels in {table.source} are none of the classes. {remedy}")
    for feature in features:
        for fate, rows in misfits(table, feature).items():
            if len(rows) > len(table) / 2 and not fate.startswith("missing"):
                raise InputError(f"most values of {feature.name!r} are {fate}. {remedy}")
    notes = misfit_notes(table, features)
    if not usable.all():
        notes.append(f"{(~usable).sum():,} rows of {table.source} have no label that can be read.")
    return notes


def _labelled(part: Samples) -> Samples:
    x, y = part.stored(torch.arange(len(part)))
    if (y == _NO_LABEL).all():
        raise InputError("no held-out row has a label. Give more data.")
    return TensorSamples(x[y != _NO_LABEL], y[y != _NO_LABEL])


def _splits(parts: Sequence[Samples], classes: list[str] | None, notes: list[str]) -> Splits:
    train, val, test = parts
    return Splits(train, val, test, Schema("table", tuple(train[0][0].shape), classes), notes)
