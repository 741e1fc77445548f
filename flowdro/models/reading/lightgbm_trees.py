"""LightGBM's trees and objectives."""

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
    category_places,
    class_unit,
)

# What each objective makes of the margin. An LGBMClassifier takes that for a probability.
_OTHER_OBJECTIVES = {
    "cross_entropy_lambda": lambda margin: np.logaddexp(0, margin),
    "regression": float,
}
# Up to this score, float64 tells the sigmoids of two classes apart well within the slack.
_UNSATURATED = 21


def read_lightgbm(model: Any) -> Ensemble:
    """The trees of a booster or of an estimator, as far as early stopping has kept them."""
    booster = getattr(model, "booster_", model)
    stored = booster.dump_model()
    count = stored["num_tree_per_iteration"]
    trees = [
        _node(tree["tree_structure"], class_unit(at % count, count))
        for at, tree in enumerate(stored["tree_info"])
    ]
    features = partial(_features, booster.pandas_categorical)
    return Ensemble(trees, partial(booster.predict, raw_score=True), features)


def lightgbm_link(model: Any) -> Link:
    is_classifier = hasattr(model, "classes_")
    if is_classifier and str(model.get_params().get("pred_early_stop")) not in ("None", "False"):
        raise UnreadableError("LightGBM's pred_early_stop leaves out some trees for some rows")
    stored = getattr(model, "booster_", model).dump_model()
    objective, *settings = stored.get("objective", "custom").split()
    rounds = len(stored["tree_info"]) // stored["num_tree_per_iteration"]
    # A random forest gives its objective the mean of the trees, and not their sum.
    steepness = 1 / rounds if stored["average_output"] else 1.0
    for setting in settings:
        name, _, value = setting.partition(":")
        if name == "sigmoid":
            steepness *= float(value)
        elif name != "num_class":
            raise UnreadableError(f"LightGBM's objective has the unknown setting {setting}")

    if objective in ("binary", "cross_entropy", "multiclass"):
        return Link(logistic(steepness))
    if objective == "multiclassova":
        if steepness * _greatest_score(stored) > _UNSATURATED:
            raise UnreadableError("LightGBM's multiclassova could round two probabilities to 1")
        return Link()
    if objective in _OTHER_OBJECTIVES and is_classifier:
        output = _OTHER_OBJECTIVES[objective]
        return Link.above_one_half(response(lambda margin: output(steepness * margin)))
    raise UnreadableError(f"LightGBM's objective {objective} has no known rule for the class")


def _node(stored: dict[str, Any], unit: np.ndarray) -> Node:
    if "leaf_coeff" in stored:
        raise UnreadableError("LightGBM's leaves are linear models")
    if "leaf_value" in stored:
        return stored["leaf_value"] * unit
    if stored["missing_type"] == "Zero":
        raise UnreadableError("LightGBM takes 0 for the missing value")
    feature, threshold = stored["split_feature"], stored["threshold"]
    left, right = _node(stored["left_child"], unit), _node(stored["right_child"], unit)
    if stored["decision_type"] == "==":
        chosen = frozenset(map(int, str(threshold).split("||")))
        return Split(feature, np.nan, False, left, right, chosen)
    # Where it has met no missing value, it takes one for 0.
    missing_left = stored["default_left"] if stored["missing_type"] == "NaN" else threshold >= 0
    return Split(feature, threshold, missing_left, left, right)


def _greatest_score(stored: dict[str, Any]) -> float:
    def greatest(node: dict[str, Any]) -> float:
        if "leaf_value" in node:
            return node["leaf_value"]
        return max(greatest(node["left_child"]), greatest(node["right_child"]))

    by_tree = [greatest(tree["tree_structure"]) for tree in stored["tree_info"]]
    return np.reshape(by_tree, (-1, stored["num_tree_per_iteration"])).sum(axis=0).max()


def _features(trained: list[list[Any]] | None, rows: Any) -> np.ndarray:
    """The rows, with each category as its code among those of the training rows."""
    codes = {}
    for index, place in enumerate(category_places(rows)):
        cells = rows.iloc[:, place]
        cells = cells if trained is None else cells.cat.set_categories(trained[index])
        codes[place] = np.where(cells.isna(), np.nan, cells.cat.codes)
    return as_numbers(rows, codes)
