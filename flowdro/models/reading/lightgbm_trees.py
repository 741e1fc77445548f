"""LightGBM's trees and objectives."""

from functools import partial
from typing import Any

import numpy as np

from flowdro.base.errors import UnreadableError
from flowdro.models.reading.links import Link, logistic, response
from flowdro.models.reading.trees import (
    Ensemble,
    Nodes,
    Tree,
    as_numbers,
    category_places,
    class_unit,
)

# What each other objective makes of the margin. Class 1 is predicted where that exceeds one half.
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
        _tree(tree["tree_structure"], class_unit(at % count, count))
        for at, tree in enumerate(stored["tree_info"])
    ]
    features = partial(_features, booster.pandas_categorical)
    return Ensemble(Nodes(trees), partial(model.predict, raw_score=True), features)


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
        if steepness * read_lightgbm(model).nodes.greatest_sums().max() > _UNSATURATED:
            raise UnreadableError("LightGBM's multiclassova could round two probabilities to 1")
        return Link()
    if objective == "cross_entropy_lambda" and not is_classifier:
        return Link(logistic())
    if objective in _OTHER_OBJECTIVES:
        output = _OTHER_OBJECTIVES[objective]
        return Link.above_one_half(response(lambda margin: output(steepness * margin)))
    raise UnreadableError(f"LightGBM's objective {objective} has no known rule for the class")


def _tree(root: dict[str, Any], unit: np.ndarray) -> Tree:
    nodes, rows, categories = [root], [], {}
    # The list grows while it is read, as each split adds its children.
    for at, node in enumerate(nodes):
        if "leaf_coeff" in node:
            raise UnreadableError("LightGBM's leaves are linear models")
        if "leaf_value" in node:
            rows.append((0, 0.0, False, -1, -1, node["leaf_value"] * unit))
            continue
        if node["missing_type"] == "Zero":
            raise UnreadableError("LightGBM takes 0 for the missing value")
        threshold, missing_left = node["threshold"], node["default_left"]
        if node["decision_type"] == "==":
            categories[at] = [int(code) for code in str(threshold).split("||")]
            threshold, missing_left = np.nan, False
        elif node["missing_type"] != "NaN":
            # Where it has met no missing value, it takes one for 0.
            missing_left = threshold >= 0
        left = len(nodes)
        rows.append((node["split_feature"], threshold, missing_left, left, left + 1, 0 * unit))
        nodes += [node["left_child"], node["right_child"]]
    feature, thresholds, missing, lefts, rights, scores = zip(*rows, strict=True)
    return Tree(feature, thresholds, missing, lefts, rights, scores, categories)


def _features(trained: list[list[Any]] | None, rows: Any) -> np.ndarray:
    """The rows, with each category as its code among those of the training rows."""
    codes = {}
    for index, place in enumerate(category_places(rows)):
        cells = rows.iloc[:, place]
        cells = cells if trained is None else cells.cat.set_categories(trained[index])
        codes[place] = np.where(cells.isna(), np.nan, cells.cat.codes)
    return as_numbers(rows, codes)
