"""Follows the columns that may change through a pipeline's steps, by each step's class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from flowdro.base.errors import UnreadableError, gathered
from flowdro.models.reading.known import known_class
from flowdro.models.reading.wrappers import is_step

_SCALERS = ("StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler")
_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
_SELECTORS = (
    *("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe", "SelectFromModel"),
    *("GenericUnivariateSelect", "VarianceThreshold", "RFE", "RFECV", "SequentialFeatureSelector"),
)


@dataclass(frozen=True)
class Features:
    """What is known of the outputs of some steps.

    Each is affine in the numbers that may move, or else depends on none of them. Unless they are
    `mixed`, each depends on at most one column that may change, and then on no other column.

    Attributes:
        columns: The names of the model's columns, for messages.
        slopes: The change of each feature for a change of 1 in each number that may move.
        sizes: The greatest magnitude met in computing each, which bounds its rounding.
        switching: Which features may depend on a category that may change.
        mixed: The class of a step that has mixed the columns, if any.
        are_named: Whether they are still the DataFrame that the model was given.
    """

    columns: Sequence[Any]
    slopes: sparse.csr_array
    sizes: np.ndarray
    switching: np.ndarray
    mixed: str | None = None
    are_named: bool = False

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def moving(self) -> str:
        """The numbers that may move and reach these features, in words. Empty if none does."""
        names = [repr(self.columns[at]) for at in np.unique(self.slopes.nonzero()[1])]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        return ", ".join(names[:3]) + more

    def taken(self, places: Sequence[int] | np.ndarray) -> Self:
        """The features at these places."""
        places = np.asarray(places, dtype=int)
        slopes, sizes, switching = self.slopes[places], self.sizes[places], self.switching[places]
        return replace(self, slopes=slopes, sizes=sizes, switching=switching, are_named=False)

    def mapped(self, matrix: sparse.csr_array, offsets: np.ndarray | float) -> Self:
        """matrix · features + offsets."""
        return replace(
            self,
            slopes=sparse.csr_array(matrix @ self.slopes),
            sizes=abs(matrix) @ self.sizes + np.abs(offsets),
            switching=abs(matrix) @ self.switching.astype(float) > 0,
            are_named=False,
        )

    def scaled(self, factors: np.ndarray | float, offsets: np.ndarray | float = 0.0) -> Self:
        """factors · features + offsets, for each feature on its own."""
        return self.mapped(sparse.diags_array(factors * np.ones(len(self))).tocsr(), offsets)

    def unmoved(self, count: int) -> Self:
        """So many features that are made of these, and that no number moves."""
        slopes = sparse.csr_array((count, len(self.columns)))
        switching = np.full(count, self.switching.any())
        return replace(
            self, slopes=slopes, sizes=np.zeros(count), switching=switching, are_named=False
        )

    def joined(self, parts: Sequence["Features"]) -> Self:
        """The parts that have been made of these features, side by side."""
        return replace(
            self,
            slopes=sparse.csr_array(sparse.vstack([part.slopes for part in parts])),
            sizes=np.concatenate([part.sizes for part in parts]),
            switching=np.concatenate([part.switching for part in parts]),
            mixed=next((part.mixed for part in parts if part.mixed), None),
            are_named=False,
        )


def through(steps: Sequence[Any], features: Features) -> Features:
    """What the steps make of the features.

    Raises:
        UnreadableError: If a column that may change meets a step that is not known.
    """
    for step in filter(is_step, steps):
        features = _through(step, features)
    return features


def _through(step: Any, features: Features) -> Features:
    name = known_class(step)
    if name == "Pipeline":
        return through([inner for _, inner in step.steps], features)
    if name == "FrozenEstimator":
        return _through(step.estimator, features)
    if name == "ColumnTransformer":
        return _by_columns(step, features)
    if name == "FunctionTransformer" and step.func is None:
        return features
    if name in _SCALERS:
        return _scaled(step, features)
    if name in _SELECTORS:
        return features.taken(step.get_support(indices=True))
    if name == "SimpleImputer":
        return _imputed(step, features)
    if name in ("PCA", "TruncatedSVD"):
        return _projected(step, features)
    if name in _ENCODERS:
        if features.moving:
            raise UnreadableError(
                f"its {name} takes a number that may move for a category (make "
                f"{features.moving} categorical, or fixed)"
            )
        return features.unmoved(len(step.get_feature_names_out()))
    raise UnreadableError(
        f"its {type(step).__name__} is not among the steps that can be read, and gets columns that "
        "may change"
    )


def _by_columns(step: Any, features: Features) -> Features:
    def branch(name: str, inner: Any) -> Features:
        places = step._transformer_to_input_indices[name]
        if features.are_named and hasattr(step, "feature_names_in_"):
            places = pd.Index(features.columns).get_indexer(step.feature_names_in_[places])
        given, outputs = features.taken(places), step.output_indices_[name]
        # Any step may have columns that stay, or a lone category, since each value of it is tried.
        if not given.moving and (len(given) == 1 or not given.switching.any()):
            return given.unmoved(outputs.stop - outputs.start)
        return through([inner], given).scaled((step.transformer_weights or {}).get(name, 1.0))

    with gathered() as attempt:
        parts = [
            attempt(branch, name, inner)
            for name, inner, _ in step.transformers_
            if step.output_indices_[name].stop > step.output_indices_[name].start
        ]
    return features.joined(parts)


def _scaled(step: Any, features: Features) -> Features:
    name = type(step).__name__
    if getattr(step, "clip", False) and features.moving:
        raise UnreadableError(f"its {name} clips {features.moving}")
    scale = np.asarray(1.0 if step.scale_ is None else step.scale_, dtype=np.float64)
    if name == "MinMaxScaler":
        return features.scaled(scale, step.min_)
    center = 0.0
    if name == "StandardScaler" and step.with_mean:
        center = step.mean_
    elif name == "RobustScaler" and step.with_centering:
        center = step.center_
    # A column that had no value in training has no scale, and stays missing.
    return features.scaled(np.nan_to_num(1 / scale), np.nan_to_num(center / scale))


def _imputed(step: Any, features: Features) -> Features:
    """A gap stays a gap, so what fills or marks it never moves."""
    if not pd.isna(step.missing_values) and features.moving:
        raise UnreadableError(
            f"its SimpleImputer takes {step.missing_values!r} in {features.moving} for a gap"
        )
    is_kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    marks = len(step.indicator_.features_) if step.add_indicator else 0
    return features.joined([features.taken(np.flatnonzero(is_kept)), features.unmoved(marks)])


def _projected(step: Any, features: Features) -> Features:
    name, matrix = type(step).__name__, step.components_.astype(np.float64)
    if features.switching.any():
        raise UnreadableError(f"its {name} mixes a category that may change with other columns")
    if name == "PCA" and step.whiten:
        spread = np.sqrt(step.explained_variance_)
        matrix = matrix / spread.clip(min=np.finfo(spread.dtype).eps)[:, None]
    offsets = np.abs(matrix) @ np.abs(step.mean_) if name == "PCA" else 0.0
    return replace(features.mapped(sparse.csr_array(matrix), offsets), mixed=name)
