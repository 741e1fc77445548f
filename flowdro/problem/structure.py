"""What an estimator is inside: steps, then trees or weights, then a rule for the class."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from flowdro.base.errors import UnreadableError, gathered
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.models.reading import ensembles, linear
from flowdro.models.reading.links import Leads, Link
from flowdro.models.reading.steps import Features, through
from flowdro.models.reading.trees import Ensemble, as_numbers
from flowdro.models.reading.wrappers import Unwrapped, probability_of
from flowdro.problem.domain import Domain
from flowdro.problem.model_inputs import ModelInputs

# A sample is float32, so it may lie this share of its value away from the user's own row.
SAMPLE_ROUNDING = 2.0**-24


class Number(NamedTuple):
    """The one feature that trees split of a number that may move.

    Attributes:
        slope: The feature's change for a change of 1, which is positive.
        edges: The sorted thresholds. A value belongs to the cell below an edge that it equals.
    """

    feature: int
    slope: float
    edges: np.ndarray


class Category(NamedTuple):
    """The `features` that a category which may change decides.

    Attributes:
        states: Their values under each code, and then under any other value that a row has.
    """

    features: np.ndarray
    states: np.ndarray


class ModelStructure:
    """The features that a model's last step gets, as a function of each column that may change.

    Each part is read when it is first asked for, and raises `UnreadableError` if it cannot be.
    """

    def __init__(
        self, model: Any, inputs: ModelInputs, rows: TableRows | None, domain: Domain
    ) -> None:
        if len(domain.shape) != 1:
            raise UnreadableError("the samples are not rows of features")
        self.parts, self.inputs, self.rows, self.domain = Unwrapped.of(model), inputs, rows, domain

    @cached_property
    def is_linear(self) -> bool:
        return linear.is_linear(self.parts.final)

    @cached_property
    def trees(self) -> Ensemble:
        return ensembles.read_trees(self.parts.final)

    @cached_property
    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of a linear model, of shape (features, classes), and its biases."""
        return linear.read_weights(self.parts.final)

    def leads(self, order: list[int], threshold: float | None) -> Leads:
        """How the model decides, in its own order of classes, once all of it has been read.

        Args:
            order: The place of each of the data's classes among the model's.
            threshold: The user's, which takes the place of the model's own rule.

        Raises:
            UnreadableError: With the reason of each part that cannot be read.
        """
        with gathered() as attempt:
            attempt(lambda: self._traced)
            attempt(lambda: self.weights if self.is_linear else self.trees)
            link = attempt(self._link, order, threshold)
        return link.leads(classes=max(order) + 1)

    def encoded(self, x: Tensor) -> Any:
        """The samples as the final step gets them."""
        given = self.inputs(x)
        with _asking_the_model():
            for step in self.parts.steps:
                given = step.transform(given)
        return given

    def features(self, x: Tensor) -> np.ndarray:
        """`encoded` in float64, with categories as their codes and NaN for what is missing."""
        with _asking_the_model():
            return (as_numbers if self.is_linear else self.trees.features)(self.encoded(x))

    def features_and_scores(self, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """`features`, and the library's own sums of the trees for each of the model's classes."""
        encoded = self.encoded(x)
        with _asking_the_model():
            features, scores = self.trees.features(encoded), self.trees.scores(encoded)
        scores = np.asarray(scores, dtype=np.float64).reshape(len(x), -1)
        return features, np.pad(scores, ((0, 0), (1, 0))) if scores.shape[1] == 1 else scores

    def present(self, x: Tensor) -> np.ndarray:
        """Which coordinates are no missing numbers, which never move."""
        if self.rows is None:
            return np.ones(x.shape, dtype=bool)
        return np.pad(~np.isnan(self.rows.values[x[:, -1].long().numpy()]), ((0, 0), (0, 1)))

    def rounding(self, values: np.ndarray, features: Any = slice(None)) -> np.ndarray:
        """How far rounding in the steps may take these features, near these values, off a line."""
        return self._precision * (np.abs(values) + self._traced.sizes[features])

    @cached_property
    def slopes(self) -> sparse.csr_array:
        """The change of each feature for a change of 1 in each coordinate."""
        if len(self._traced) != self.features(self._examples[:1]).shape[1]:
            raise UnreadableError("its steps give other features than their settings say")
        coordinates, positions = [*self._positions], [*self._positions.values()]
        shape = (len(self._traced.columns), *self.domain.shape)
        chosen = sparse.csr_array((np.ones(len(positions)), (positions, coordinates)), shape)
        return sparse.csr_array(self._traced.slopes @ chosen)

    @cached_property
    def numbers(self) -> dict[int, Number]:
        """By coordinate, each number that may move and that a tree splits."""
        if self._traced.mixed:
            raise UnreadableError(f"its {self._traced.mixed} mixes the columns before the trees")
        nodes = self.trees.nodes
        splits = pd.Series(nodes.threshold[~nodes.is_leaf]).groupby(nodes.feature[~nodes.is_leaf])
        thresholds = {feature: own.to_numpy() for feature, own in splits}
        # XGBoost takes a zero that a sparse matrix leaves out for a gap, so 0 is a cell of its own.
        around_zero = [-np.finfo(float).smallest_subnormal, 0.0] if self.zero_is_missing else []
        found, slopes = {}, self.slopes.tocoo()
        for feature, at, slope in zip(slopes.row.tolist(), slopes.col, slopes.data, strict=True):
            if slope == 0 or feature not in thresholds:
                continue
            name = repr(self._traced.columns[self._positions[at]])
            if at in found or slope < 0:
                raise UnreadableError(
                    f"its trees split several features of {name}, or its negative"
                )
            if np.isnan(thresholds[feature]).any():
                raise UnreadableError(
                    f"its trees take a number that may move for a category (make {name} "
                    "categorical, or fixed)"
                )
            found[int(at)] = Number(feature, slope, np.union1d(thresholds[feature], around_zero))
        return found

    @cached_property
    def categories(self) -> dict[int, Category]:
        """By coordinate, each category that may change. Every value of it is tried."""
        switching = self.domain.switch_cost.nonzero()[:, 0].tolist()
        return {at: self._category(at) for at in switching if at in self._positions}

    @cached_property
    def zero_is_missing(self) -> bool:
        return self.trees.sparse_is_missing and sparse.issparse(self.encoded(self._examples[:1]))

    def thresholds(self) -> dict[int, Tensor]:
        """By numeric coordinate, the sorted values of a sample at which a tree splits it."""
        found = {at: torch.zeros(0) for at in (~self.domain.frozen).nonzero()[:, 0].tolist()}
        for at in self.numbers:
            values = torch.from_numpy(self._edge_values(at)[1]).float()
            found[at] = values[values.isfinite()].unique()
        return found

    def whole_edges(self, at: int) -> np.ndarray:
        """The edges of a column of whole numbers, each midway between the two that it parts.

        Rounding decides the side of a whole number that lies on an edge, so the steps are asked.
        """
        feature, slope, edges = self.numbers[at]
        example, values = self._edge_values(at)
        if not len(example):
            return edges
        start = example[0, at].item()
        nearest = start + np.round(values - start)
        is_exact = (np.abs(nearest) < 2**22) & (self.rounding(edges, feature) < slope / 8)
        asked = example.repeat(len(edges), 1)
        asked[:, at] = torch.from_numpy(np.where(is_exact, nearest, start))
        found = np.nan_to_num(self.features(asked)[:, feature])
        # A bound may have kept the column from that number.
        is_exact &= np.abs(found - edges) < 0.7 * slope
        return np.where(is_exact, found + np.where(found <= edges, slope, -slope) / 2, edges)

    def _link(self, order: list[int], threshold: float | None) -> Link:
        read = linear.read_link if self.is_linear else ensembles.read_link
        link = self.parts.link(read(self.parts.final))
        if threshold is None:
            return link
        probability_of(link)
        return link.with_threshold(threshold, positive=order[1])

    @cached_property
    def _examples(self) -> Tensor:
        return torch.zeros(1, *self.domain.shape) if self.rows is None else self.rows.numbered()

    @cached_property
    def _positions(self) -> dict[int, int]:
        """For each coordinate that the model is given, its position among the model's columns."""
        if self.rows is None:
            return {at: at for at in range(self.domain.shape[0])}
        given = {place: position for position, place in enumerate(self.inputs.wanted.values())}
        return {at: given[place] for at, place in enumerate(self.rows.places) if place in given}

    @cached_property
    def _traced(self) -> Features:
        given = self.inputs(self._examples[:1])
        count, is_frame = given.shape[1], isinstance(given, pd.DataFrame)
        moves, switches, sizes = np.zeros(count), np.zeros(count, dtype=bool), np.zeros(count)
        for at, position in self._positions.items():
            switches[position] = bool(self.domain.switch_cost[at] > 0)
            moves[position] = not self.domain.frozen[at]
            if moves[position] and self.rows is not None:
                sizes[position] = np.nanmax(np.abs(self.rows.values[:, at]), initial=0)
        columns = [*given.columns] if is_frame else [*range(count)]
        slopes = sparse.diags_array(moves).tocsr()
        slopes.eliminate_zeros()
        return through(
            self.parts.steps, Features(columns, slopes, sizes, switches, are_named=is_frame)
        )

    @cached_property
    def _precision(self) -> float:
        """The relative error of a feature: that of a few operations in the coarsest type."""
        example, types = self._examples[:1], list[Any]([np.float64])
        for rows in (self.inputs(example), self.encoded(example)):
            is_frame = isinstance(rows, pd.DataFrame)
            types += [*rows.dtypes] if is_frame else [rows.dtype]
            # LightGBM takes an array of integers as float32.
            if not is_frame and rows.dtype.kind in "iu":
                types.append(np.float32)
        floats = [each for each in map(pd.api.types.pandas_dtype, types) if each.kind == "f"]
        return 16 * max(float(np.finfo(getattr(each, "numpy_dtype", each)).eps) for each in floats)

    def _edge_values(self, at: int) -> tuple[Tensor, np.ndarray]:
        """A sample that has this number, if any has, and the sample's value at each edge."""
        feature, slope, edges = self.numbers[at]
        example = self._examples[self.present(self._examples)[:, at]][:1]
        if not len(example):
            return example, np.zeros(0)
        here = np.nan_to_num(self.features(example)[0, feature])
        with np.errstate(over="ignore"):
            return example, example[0, at].item() + (edges - here) / slope

    def _category(self, at: int) -> Category:
        assert self.rows is not None
        count = int(self.domain.categories[at])
        cells = self.rows.frame.iloc[:, self.rows.places[at]]
        # A row keeps its own cell under its own code, even one that the codes do not tell apart.
        rows = self._examples[np.flatnonzero(~cells.duplicated())]
        switched = rows.clone()
        switched[:, at] = (rows[:, at] + 1) % count
        codes = torch.arange(count, dtype=rows.dtype)
        starts = (rows[:, at] != codes[:, None]).long().argmax(dim=1)
        coded = rows[starts]
        coded[:, at] = codes

        own, under_codes = self.features(rows), self.features(coded)
        differs = _differ(own, self.features(switched)) | _differ(own[starts], under_codes)
        features = np.flatnonzero(differs)
        own, under_codes = own[:, features], under_codes[:, features]
        is_new = ~same_states(own, under_codes).any(axis=1)
        return Category(features, np.vstack([under_codes, own[is_new]]))


def same_states(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which rows of the first array equal which of the second, where NaN equals NaN."""
    _, kinds = np.unique(
        np.nan_to_num(np.vstack([first, second]), nan=np.inf), axis=0, return_inverse=True
    )
    kinds = kinds.ravel()
    return kinds[: len(first), None] == kinds[len(first) :]


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In which columns two arrays differ."""
    return ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=0)


@contextmanager
def _asking_the_model() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        try:
            yield
        except ValueError as error:
            raise UnreadableError(f"it refuses a value that the rules allow ({error})") from error
