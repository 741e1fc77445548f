"""How the columns that may change reach an estimator's final model: as numbers, or as lists."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from flowdro.base.errors import UnreadableError
from flowdro.models.reading.steps import Features, through
from flowdro.problem.model_parts import ModelParts

# A whole number is listed up to this distance beyond its values, if that makes few enough.
_LISTED_DISTANCE, _MOST_LISTED = 8.0, 512
# Up to here float32 holds every whole number, with a digit or two to spare.
GREATEST_WHOLE = 2**22


class ColumnTrace:
    """Follows the columns through the steps.

    Attributes:
        columns: The names of those that the model is given.
        listed: By coordinate, the values of each whole number that the model does not take as a
            number. Every one of them is tried, as every value of a category is.
        features: What is known of the steps' outputs.
    """

    def __init__(self, parts: ModelParts) -> None:
        self.parts, given = parts, parts.inputs(parts.examples[:1])
        self._is_frame = isinstance(given, pd.DataFrame)
        self.columns = [*given.columns] if self._is_frame else [*range(given.shape[1])]
        self.listed = {} if self._is_traceable([]) else self._fewest_lists()
        self.features = self._features(self.listed)
        self._precision = _precision(given, parts.encoded(parts.examples[:1]))

    @property
    def horizon(self) -> float:
        """The distance up to which the lists are complete."""
        domain = self.parts.domain
        are_complete = all(
            values[0] - domain.lower[at].item() < 1 and domain.upper[at].item() - values[-1] < 1
            for at, values in self.listed.items()
        )
        return math.inf if are_complete else _LISTED_DISTANCE

    def rounding(self, values: np.ndarray, features: int | slice = slice(None)) -> np.ndarray:
        """How far rounding in the steps may take these features, near these values, off a line."""
        return self._precision * (np.abs(values) + self.features.sizes[features])

    def _fewest_lists(self) -> dict[int, np.ndarray]:
        domain = self.parts.domain
        whole = [at for at in self.parts.positions if domain.integer[at] and not domain.frozen[at]]
        lists = {at: self._whole_values(at) for at in whole}
        listed = {at: values for at, values in lists.items() if len(values)}
        if self._is_traceable(listed):
            for at in [*listed]:
                if self._is_traceable(listed.keys() - {at}):
                    del listed[at]
        return listed

    def _whole_values(self, at: int) -> np.ndarray:
        """All that a sample may take within the `horizon`, or nothing if those are too many."""
        own, domain = self.parts.examples_with(at)[:, at], self.parts.domain
        if not len(own):
            return np.zeros(0)
        room = math.ceil(_LISTED_DISTANCE * domain.scale[at].item())
        first, last = own.min().item(), own.max().item()
        below = math.floor(min(room, first - domain.lower[at].item() + 1e-3))
        above = math.floor(min(room, domain.upper[at].item() - last + 1e-3))
        count = below + round(last - first) + above + 1
        if count > _MOST_LISTED or max(-first, last) > GREATEST_WHOLE:
            return np.zeros(0)
        return first - below + np.arange(count)

    def _is_traceable(self, listed: Collection[int]) -> bool:
        try:
            self._features(listed)
        except UnreadableError:
            return False
        return True

    def _features(self, listed: Collection[int]) -> Features:
        parts, domain = self.parts, self.parts.domain
        moves, sizes = np.zeros((2, len(self.columns)))
        switches = np.zeros(len(self.columns), dtype=bool)
        for at, position in parts.positions.items():
            switches[position] = at in listed or bool(domain.switch_cost[at] > 0)
            moves[position] = at not in listed and not domain.frozen[at]
            if moves[position] and parts.rows is not None:
                sizes[position] = np.nanmax(np.abs(parts.rows.values[:, at]), initial=0)
        slopes = sparse.diags_array(moves).tocsr()
        given = Features(self.columns, slopes, sizes, switches, are_named=self._is_frame)
        features = through(parts.model.steps, given)
        if not parts.is_linear:
            nodes = parts.trees.nodes
            by_sets = np.unique(nodes.feature[np.isnan(nodes.threshold) & ~nodes.is_leaf])
            moving = features.taken(by_sets).moving
            if moving:
                raise UnreadableError(
                    f"its trees take a number that may move for a category (make {moving} "
                    "categorical, or fixed)"
                )
        return features


def _precision(*tables: Any) -> float:
    """The relative error of a few operations in the coarsest type of these frames or arrays."""
    types: list[Any] = [np.float64]
    for rows in tables:
        if isinstance(rows, pd.DataFrame):
            types += [*rows.dtypes]
        else:
            # LightGBM takes an array of integers as float32.
            types.append(np.float32 if rows.dtype.kind in "iu" else rows.dtype)
    floats = [each for each in map(pd.api.types.pandas_dtype, types) if each.kind == "f"]
    return 16 * max(float(np.finfo(getattr(each, "numpy_dtype", each)).eps) for each in floats)
