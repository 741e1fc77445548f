"""A file's table or array as the user's model reads it, if that model takes the rows themselves."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from flowdro.base.errors import InputError
from flowdro.base.text import name_key
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.origins import find_origin, is_blurred
from flowdro.datamodules.core.splits import Splits
from flowdro.datamodules.formats.tables.columns import note
from flowdro.datamodules.formats.tables.frames import is_numeric
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.problem.digits import Digits
from flowdro.problem.model_inputs import ModelInputs


def as_model_reads(source: DataSource, model: Any, splits: Splits) -> DataSource:
    """The source under which the features are the model's own, where the `splits` have others.

    A number that the model reads is a feature whatever it is called, digits that it knows as
    names are categories, and a column far from zero keeps its digits by an origin.
    """
    if splits.test_lines is None or not source.assume_rules:
        return source
    lines = splits.test_lines.stored(torch.arange(len(splits.test_lines)))[0].tolist()
    rows = TableRows.read(source.files()[-1], splits.schema, lines)
    inputs = ModelInputs.of(model, rows)
    known = (inputs.rows or rows).known
    names = {name_key(name): name for name in splits.schema.reading["order"]}
    dropped, features = {*map(name_key, source.loader.drop)}, set(rows.places)
    read, categorical = [], []
    for place in inputs.wanted.values():
        key = name_key(str(rows.frame.columns[place]))
        if key not in names or key in dropped or not is_numeric(rows.frame.iloc[:, place]):
            continue
        if place not in features:
            read.append(names[key])
        is_named = any(isinstance(value, str) for value in known.get(place, ()))
        if is_named or place in inputs.as_category:
            categorical.append(names[key])
    is_far = any(find_origin(*seen.ends) for seen in splits.observed.values())
    if not (read or categorical or is_far):
        return source
    loader = replace(source.loader, categorical=[*source.loader.categorical, *categorical])
    return replace(source, model_reads=tuple(read), loader=loader)


def digits_of(splits: Splits) -> Digits | None:
    """Those of a float64 array, which must not be so far from zero that no sample could move."""
    if splits.exact is None:
        return None
    array = splits.exact()
    if is_blurred(array):
        raise InputError(
            "a column of the array lies so far from zero, as Unix times do, that float32 would "
            "blur it, and with it every figure. Save the data as Parquet or CSV, or give the "
            "array to flowdro.assess: each keeps its digits."
        )
    return Digits(array)


def spelling_notes(rows: TableRows) -> list[str]:
    """A sentence on the cells that can be read two ways, where the model does not say which."""
    read = rows.given(np.arange(len(rows.frame)), rows.samples)
    unclear = []
    for place in sorted(rows.written.intersection(rows.places) - rows.known.keys()):
        cells = rows.frame.iloc[:, place]
        is_gap = read.iloc[:, place].isna()
        if ((cells != "") & (is_gap | (cells != cells.str.strip()))).any():
            unclear.append(str(cells.name))
    what = (
        "The model names no categories, so it gets the cells as pandas.read_csv reads them, with "
        "their spaces and with a gap for a word such as NA. If it was fitted otherwise, give the "
        "table as Parquet. This bears on"
    )
    return note(what, unclear)
