"""scikit-learn's trees, forests and gradient boosting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowdro.base.errors import UnreadableError
from flowdro.models.reading.links import Link, logistic, response
from flowdro.models.reading.trees import (
    Ensemble,
    Node,
    Split,
    as_numbers,
    class_unit,
    last_below_in_float32,
)

# The values of a node's `split_kind`, since scikit-learn 1.10.
_BY_THRESHOLD, _BY_SET = 0, 1
# Sums of multiples of 1/64 have no rounding.
_PARTS = 64


def read_forest(model: Any) -> Ensemble:
    """A forest, or a single tree."""
    if model.n_outputs_ > 1:
        raise UnreadableError(f"it predicts {model.n_outputs_} labels at once")
    stored = _stored_trees(model)
    is_classifier = hasattr(model, "classes_")
    unit = 1 if is_classifier else class_unit(0, 1)
    trees = [_tree(each, each.value[:, 0] * unit / len(stored)) for each in stored]
    scores = model.predict_proba if is_classifier else model.predict
    return Ensemble(trees, scores, _features_of(model))


def forest_link(model: Any) -> Link:
    """The mean of the leaves' shares. Where it is exact, ties are told from near ties."""
    stored = _stored_trees(model)
    votes = np.vstack([each.value[each.children_left < 0, 0] for each in stored])
    if len(stored) == 1:
        leads = np.diff(np.sort(votes, axis=1), axis=1)
        shares = np.unique(votes[:, -1])

        def nearest_share(margin: float, side: int) -> float:
            return shares[np.abs(shares - np.clip((1 + margin) / 2, 0, 1)).argmin()]

        return Link(nearest_share, least_lead=leads[leads > 0].min(initial=1))
    if (_PARTS * votes % 1).any():
        return Link(response(lambda margin: np.clip((1 + margin) / 2, 0, 1)))
    parts = _PARTS * len(stored)

    def nearest_fraction(margin: float, side: int) -> float:
        return np.round(parts * np.clip((1 + margin) / 2, 0, 1)) / parts

    return Link(nearest_fraction, least_lead=1 / parts)


def read_boosting(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise UnreadableError(f"its boosting starts from a {type(model.init).__name__}")
    trees = [
        _tree(each.tree_, model.learning_rate * each.tree_.value[:, 0] * class_unit(at, len(row)))
        for row in model.estimators_
        for at, each in enumerate(row)
    ]
    return Ensemble(trees, getattr(model, "decision_function", model.predict), as_numbers)


def read_histogram_boosting(model: Any) -> Ensemble:
    columns = _encoded_order(model)

    def node(predictor: Any, at: int, unit: np.ndarray) -> Node:
        own = predictor.nodes[at]
        if own["is_leaf"]:
            return own["value"] * unit
        left, right = node(predictor, own["left"], unit), node(predictor, own["right"], unit)
        feature, missing_left = int(columns[own["feature_idx"]]), bool(own["missing_go_to_left"])
        if own["is_categorical"]:
            chosen = _members(predictor.raw_left_cat_bitsets[own["bitset_idx"]])
            return Split(feature, np.nan, missing_left, left, right, chosen)
        return Split(feature, float(own["num_threshold"]), missing_left, left, right)

    trees = [
        node(predictor, 0, class_unit(at, len(row)))
        for row in model._predictors
        for at, predictor in enumerate(row)
    ]
    return Ensemble(trees, model._raw_predict, _features_of(model))


def boosting_link(model: Any) -> Link:
    if model.loss not in ("log_loss", "exponential"):
        raise UnreadableError(f"its boosting has the unknown loss {model.loss!r}")
    return Link(logistic(2 if model.loss == "exponential" else 1))


def _stored_trees(model: Any) -> list[Any]:
    return [each.tree_ for each in getattr(model, "estimators_", [model])]


def _tree(stored: Any, values: np.ndarray) -> Node:
    # It rounds the value to float32, and compares that with a threshold in float64.
    nearest = stored.threshold.astype(np.float32)
    above = np.nextafter(nearest, np.float32(np.inf))
    thresholds = last_below_in_float32(np.where(nearest > stored.threshold, nearest, above))
    table = stored.__getstate__()["nodes"]
    kinds = table["split_kind"] if "split_kind" in table.dtype.names else [0] * len(table)
    left, right, features = stored.children_left, stored.children_right, stored.feature
    missing_left = stored.missing_go_to_left

    nodes: list[Node] = [*values]
    # A child always follows its parent.
    for at in np.flatnonzero(left >= 0)[::-1]:
        sides = bool(missing_left[at]), nodes[left[at]], nodes[right[at]]
        if kinds[at] == _BY_THRESHOLD:
            nodes[at] = Split(int(features[at]), float(thresholds[at]), *sides)
        elif kinds[at] == _BY_SET:
            chosen = _members(table["left_cat_bitset"][at])
            nodes[at] = Split(int(features[at]), np.nan, *sides, chosen)
        else:
            raise UnreadableError("its trees split categories by a hash")
    return nodes[0]


def _members(bitset: np.ndarray) -> frozenset[int]:
    bits = np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little")
    return frozenset(np.flatnonzero(bits).tolist())


def _encoded_order(model: Any) -> np.ndarray:
    """The columns in the order in which the model's own encoder gives them: categories first."""
    if getattr(model, "is_categorical_", None) is None:
        return np.arange(model.n_features_in_)
    return np.argsort(~model.is_categorical_, kind="stable")


def _features_of(model: Any) -> Callable[[Any], np.ndarray]:
    if getattr(model, "is_categorical_", None) is None:
        return as_numbers
    return partial(_with_codes, model)


def _with_codes(model: Any, rows: Any) -> np.ndarray:
    """The rows, with the codes that the model's own encoder gives their categories."""
    places = np.flatnonzero(model.is_categorical_)
    codes = model._preprocessor.transform(rows)[:, : len(places)]
    if hasattr(rows, "iloc"):
        return as_numbers(rows, dict(zip(places.tolist(), codes.T, strict=True)))
    rows = np.array(rows, dtype=object)
    rows[:, places] = codes
    return as_numbers(rows)
