"""What a model that is no torch module is given: its own DataFrame or array."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.base.text import name_key
from flowdro.datamodules.core.labels import listed
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.models.loading.estimators import wants_categories


@dataclass(frozen=True)
class ModelInputs:
    """Turns samples into what the model takes: rows of a table as a DataFrame, or else an array.

    Attributes:
        wanted: The place in the table of each column that the model gets, by the model's name.
        as_array: Whether it was fitted on an array.
        categories: The columns that it needs as pandas' `category`, with all their values.
    """

    rows: TableRows | None
    wanted: dict[Any, int]
    as_array: bool = False
    categories: dict[Any, pd.CategoricalDtype] | None = None

    @classmethod
    def of(cls, model: Any, rows: TableRows | None) -> "ModelInputs":
        """The columns that the model says it wants; by default, all but the label."""
        if rows is None:
            return cls(None, {})
        own = {name: at for at, name in enumerate(rows.frame.columns) if at != rows.label}
        names = getattr(model, "feature_names_in_", None)
        names = None if names is None or names[0] == "Column_0" else names
        count = getattr(model, "n_features_in_", len(own))
        if names is not None:
            # LightGBM writes the spaces in a name as underscores.
            places = {name_key(str(name)).replace(" ", "_"): at for name, at in own.items()}
            wanted = {n: own.get(n, places.get(name_key(n).replace(" ", "_"), -1)) for n in names}
            if lacking := [name for name, at in wanted.items() if at < 0]:
                raise InputError(
                    f"the model wants the columns {listed(lacking)}, which the data lacks beside "
                    "its label. Give the table that it was fitted on, or its whole pipeline."
                )
            own = wanted
        elif count != len(own):
            if count != len(rows.places):
                raise InputError(
                    f"the model wants {count} columns and names none, and the data has {len(own)} "
                    "beside its label. Leave out the others with --loader.drop."
                )
            own = {rows.frame.columns[at]: at for at in sorted(rows.places)}
        categories = {}
        for name, at in own.items() if wants_categories(model) else ():
            if (cells := rows.frame.iloc[:, at]).dtype.kind == "O" and cells.dtype != "category":
                categories[name] = pd.CategoricalDtype(rows.every_value(at))
        return cls(rows, own, names is None and hasattr(model, "n_features_in_"), categories)

    def __call__(self, x: Tensor) -> Any:
        if self.rows is None:
            return x.detach().cpu().double().numpy()
        frame = self.rows.changed(x[:, -1].round().long().cpu().numpy(), x)
        frame = frame.iloc[:, [*self.wanted.values()]].set_axis([*self.wanted], axis=1)
        frame = frame.astype(self.categories) if self.categories else frame
        return frame.to_numpy() if self.as_array and not self.categories else frame
