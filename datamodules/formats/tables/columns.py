"""Chooses the features of a table in a file, checks their values, and says what is left out."""

import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from flowdro.base.errors import InputError
from flowdro.base.text import name_key
from flowdro.datamodules.core.labels import listed
from flowdro.datamodules.core.limits import MAX_CATEGORIES
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.ranges import Bounds, Range
from flowdro.datamodules.core.rules import check_rules
from flowdro.datamodules.core.schema import Column
from flowdro.datamodules.formats.tables.categories import category_names, in_order
from flowdro.datamodules.formats.tables.kinds import kind_of, looks_like_identifier, units_error
from flowdro.datamodules.formats.tables.table import Table

_FAR_STDS = 10
_LEFT_OUT = {
    "identifier": "These columns look like identifiers and are left out (see --loader.keep)",
    "nothing": "These columns are empty and are left out",
    "lists": "These columns hold lists or records and do not move",
}


def choose_columns(
    tables: list[Table], label: str, source: DataSource
) -> tuple[list[Column], list[str]]:
    """The features in the order of the first table, and notes on them and on what is left out."""
    first, loader = tables[0], source.loader
    categorical, drop, keep, freeze, read = (
        {first.names[first.index(name)] for name in names}
        for names in (
            *(loader.categorical, loader.drop, loader.keep),
            *(source.freeze, source.model_reads or ()),
        )
    )
    wanted = keep | categorical | freeze
    ruled = {name_key(str(name)) for name, rule in source.rules.items() if rule != "fixed"}
    columns, unseen = [], []
    left_out: dict[str, list[str]] = defaultdict(list)
    for place, name in enumerate(first.names):
        if name == label or name in drop:
            continue
        kind = kind_of(first, place)
        if kind == "units" and name not in categorical:
            raise units_error(first, place, "name it in --loader.categorical or --loader.drop")
        # Text never moves without a rule, so it loses nothing by being no feature.
        is_wanted = (
            name in wanted or name_key(name) in ruled or (name in read and kind == "numbers")
        )
        if kind == "lists" or (kind == "nothing" and not is_wanted):
            left_out[kind].append(name)
        elif not is_wanted and looks_like_identifier(first, place, kind):
            left_out["identifier"].append(name)
        elif kind == "numbers" and name not in categorical:
            columns.append(Column(name, frozen=name in freeze))
        else:
            parts = [_category_names(table, name) for table in tables]
            columns.append(Column(name, categories=in_order(parts), frozen=True))
            if columns[-1].categories != in_order(parts[:1]):
                unseen.append(name)

    found = {column.name: column.categories for column in columns if column.categories}
    gaps = [name for name in found if "" in found[name]]
    twins = [name for name in found if len({*map(_loosely, found[name])}) < len(found[name])]
    notes = [text for kind in _LEFT_OUT for text in note(_LEFT_OUT[kind], left_out[kind])]
    notes += note("Missing values are a category of their own in", gaps)
    notes += note(
        "Categories that differ only in width, a final period or letter case are kept apart in",
        twins,
    )
    notes += note("The test data has categories that the training data lacks in", unseen)
    return columns, notes


def check_values(
    path: Path, columns: list[Column], values: np.ndarray, bounds: Bounds | None
) -> None:
    """Refuse rows that are out of bounds, or break a rule, before any attack."""
    moving = values[:, [not column.frozen for column in columns]]
    Range.of(torch.from_numpy(moving[~np.isnan(moving)])).check(bounds, str(path))
    check_rules(columns, values, str(path))


def far_notes(path: Path, columns: list[Column], values: np.ndarray) -> list[str]:
    """A warning on the columns of a further file that seem to be in other units."""
    names = [
        column.name
        for column, own in zip(columns, values.T, strict=True)
        if column.categories is None
        and (abs(own - column.mean) > _FAR_STDS * column.std).mean() > 0.5
    ]
    what = f"Most values in {path} are over {_FAR_STDS} standard deviations from the training mean"
    return note(f"{what}, so check the units of", names)


def missing_notes(path: Path, columns: list[Column], values: np.ndarray, fate: str) -> list[str]:
    """A sentence on how many numbers each column lacks, if any does."""
    counts = np.isnan(values).sum(axis=0)
    lacking = [f"{n:,} in {column.name!r}" for column, n in zip(columns, counts, strict=True) if n]
    return [f"Missing numbers in {path} {fate}: {', '.join(lacking)}."] if lacking else []


def note(what: str, names: list[str]) -> list[str]:
    return [f"{what}: {listed(names)}."] if names else []


def _loosely(category: str) -> str:
    return unicodedata.normalize("NFKC", category).casefold().removesuffix(".")


def _category_names(table: Table, name: str) -> list[str]:
    place = table.index(name)
    names = category_names(table.columns[place], place in table.written)[1]
    if len(names) > MAX_CATEGORIES:
        raise InputError(
            f"the column {name!r} has too many distinct values for categories (the limit is "
            f"{MAX_CATEGORIES:,}). Name it in --loader.drop."
        )
    return names
