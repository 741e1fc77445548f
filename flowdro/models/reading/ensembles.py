"""Every class of tree model that can be read, with its readers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flowdro.base.errors import UnreadableError
from flowdro.models.loading.estimators import BoostedTrees
from flowdro.models.reading import lightgbm_trees, sklearn_trees, xgboost_trees
from flowdro.models.reading.known import known_class
from flowdro.models.reading.links import Link
from flowdro.models.reading.trees import Ensemble


class _Readers(NamedTuple):
    trees: Callable[[Any], Ensemble]
    link: Callable[[Any], Link]


_FOREST = _Readers(sklearn_trees.read_forest, sklearn_trees.forest_link)
_BOOSTING = _Readers(sklearn_trees.read_boosting, sklearn_trees.boosting_link)
_HISTOGRAM = _Readers(sklearn_trees.read_histogram_boosting, sklearn_trees.boosting_link)
_XGBOOST = _Readers(xgboost_trees.read_xgboost, xgboost_trees.xgboost_link)
_LIGHTGBM = _Readers(lightgbm_trees.read_lightgbm, lightgbm_trees.lightgbm_link)

# By the name of the class, less its ending Classifier or Regressor.
_FAMILIES = {
    "DecisionTree": _FOREST,
    "ExtraTree": _FOREST,
    "RandomForest": _FOREST,
    "ExtraTrees": _FOREST,
    "GradientBoosting": _BOOSTING,
    "HistGradientBoosting": _HISTOGRAM,
    "XGB": _XGBOOST,
    "XGBRF": _XGBOOST,
    "LGBM": _LIGHTGBM,
}


def read_trees(model: Any) -> Ensemble:
    """The trees of a fitted model. Those of a regression have their score as that of class 1."""
    readers, inner = _readers_of(model)
    return readers.trees(inner)


def read_link(model: Any) -> Link:
    """How a classifier of trees decides."""
    readers, inner = _readers_of(model)
    if type(inner).__name__.endswith("Regressor"):
        raise UnreadableError(f"its {type(inner).__name__} is no classifier")
    return readers.link(inner)


def _readers_of(model: Any) -> tuple[_Readers, Any]:
    if type(model) is BoostedTrees:
        model = model.booster
    name = known_class(model) or ""
    if name == "Booster":
        return (_XGBOOST if type(model).__module__.startswith("xgboost") else _LIGHTGBM), model
    family = name.removesuffix("Classifier").removesuffix("Regressor")
    if family not in _FAMILIES:
        raise UnreadableError(
            f"its {type(model).__name__} is not among the linear models and trees that can be read"
        )
    return _FAMILIES[family], model
