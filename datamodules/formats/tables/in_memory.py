"""A DataFrame that a library call was given, as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from flowdro.base.errors import InputError
from flowdro.datamodules.core.origins import find_origin
from flowdro.datamodules.core.rules import check_rules, with_rules
from flowdro.datamodules.core.schema import Column
from flowdro.datamodules.formats.tables.cells import to_category
from flowdro.datamodules.formats.tables.frames import cells_of
from flowdro.datamodules.formats.tables.rows import TableRows


def table_of(frame: pd.DataFrame, rules: Mapping[Any, Any], shifted: bool) -> TableRows:
    """Numbers move, in standard deviations of the frame; all else is a category."""
    columns = []
    for name, cells in frame.items():
        if cells.dtype.kind in "iuf":
            values = cells.to_numpy(float, na_value=np.nan)
            if np.isinf(values).any():
                raise InputError(
                    f"the column {name!r} holds infinity. Replace it, or leave it out."
                )
            std = float(np.nanstd(values)) if cells.count() else 0.0
            mean = float(np.nanmean(values)) if cells.count() else 0.0
            origin = find_origin(np.nanmin(values), np.nanmax(values)) if std and shifted else 0.0
            columns.append(Column(str(name), mean, std or 1.0, frozen=not std, origin=origin))
        else:
            found = {*map(to_category, cells_of(cells.drop_duplicates()))}
            columns.append(
                Column(str(name), categories=sorted(found, key=lambda c: (not c, c)), frozen=True)
            )
    rows = TableRows(
        frame.reset_index(drop=True), with_rules(columns, rules), [*range(len(columns))]
    )
    check_rules(rows.columns, rows.values, "the DataFrame")
    return rows
