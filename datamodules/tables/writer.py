"""Writes a table again with its features moved, and every other cell as it was."""

import csv
import gzip
from pathlib import Path

import numpy as np
import torch

from flowdro.base.files import atomic_path
from flowdro.base.text import as_text
from flowdro.datamodules.labels import Labels, listed
from flowdro.datamodules.limits import check_size
from flowdro.datamodules.moving import Mover, Rewritten
from flowdro.datamodules.ranges import Range
from flowdro.datamodules.schema import Schema
from flowdro.datamodules.tables.cells import from_number
from flowdro.datamodules.tables.codec import Codec, filled, no_label
from flowdro.datamodules.tables.file import Chunk, TableFile
from flowdro.datamodules.tables.reader import missing_notes
from flowdro.datamodules.tables.survey import find_decimal, survey


def rewrite_table(source: Path, out: Path, schema: Schema, mover: Mover) -> Rewritten:
    """Move the rows of the table `source`, and write it to `out` in its own dialect."""
    codec = _codec(source, schema)
    table = codec.table
    label = table.find(schema.reading["label"]) if mover.needs_labels else None
    if mover.needs_labels and label is None:
        raise mover.no_labels(f"Add the column {schema.reading['label']!r} to {source}.")
    missing = np.zeros(len(codec.columns), dtype=np.int64)
    count = escaped = 0
    remarks: list[int] = []
    mark, newline = table.style()
    opener = gzip.open if out.suffix == ".gz" else open
    with (
        atomic_path(out) as partial,
        opener(partial, "wt", encoding=table.encoding, newline="") as file,
    ):
        writer = csv.writer(file, delimiter=table.delimiter, lineterminator=newline)
        file.write(mark)
        for chunk in table.chunks():
            remarks += chunk.remarks
            if chunk.rows:
                missing += _move(chunk, codec, label, schema, mover)
                count += len(chunk.rows)
            for record in chunk.records:
                cells = [as_text(cell) for cell in record]
                escaped += cells != record
                writer.writerow(cells)
        check_size(str(source), [count])
    notes = missing_notes(
        table, codec.columns, missing, "count as the training mean, and stay missing"
    )
    if remarks:
        notes.append(f"These lines hold no data and are copied as they are: {listed(remarks)}.")
    if escaped:
        notes.append(
            f"In {escaped:,} rows, text that a spreadsheet would run has a ' put before it."
        )
    return Rewritten(count, notes)


def _codec(source: Path, schema: Schema) -> Codec:
    columns, reading = schema.columns or [], schema.reading
    names = [column.name for column in columns]
    table = TableFile.open(
        source, [*names, reading["label"]], reading["delimiter"], reading["encoding"]
    )
    places = [table.index(column.name) for column in columns if column.categories is None]
    profiles = survey(table, table.chunks())
    if schema.classes is None and (label := table.find(reading["label"])) is not None:
        places.append(label)
    decimal = find_decimal(table, {place: profiles[place] for place in places}, reading["decimal"])
    return Codec.of(table, decimal, columns)


def _move(
    chunk: Chunk, codec: Codec, label: int | None, schema: Schema, mover: Mover
) -> np.ndarray:
    """Change the cells that move, in place. Returns how many numbers each column lacks."""
    y = None
    if label is not None:
        if lacking := set(chunk.lines) - set(chunk.having(label, no_label(schema.classes)).lines):
            raise mover.no_labels(f"Fill in {codec.table.where(min(lacking), label)}.")
        y = codec.labels(chunk, label, Labels(schema.classes, []))
    values = codec.features(chunk)
    x = filled(torch.from_numpy(values).float(), codec.columns)
    moving = np.array([not column.frozen for column in codec.columns])
    Range.of(x[:, moving]).check(schema.bounds, str(codec.table.path))
    # Adding the change keeps the digits that float32 cannot hold.
    change = (mover(x, y).double() - x).numpy()
    moved = np.clip(values + change, *(schema.bounds or (-np.inf, np.inf)))
    for row, column in np.argwhere((change != 0) & moving & ~np.isnan(values)).tolist():
        chunk.rows[row][codec.places[column]] = from_number(moved[row, column], codec.decimal)
    return np.isnan(values).sum(axis=0)
