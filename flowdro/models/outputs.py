"""What a model that is no torch module says of its own outputs: its classes, link and decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, is_regressor
from sklearn.pipeline import Pipeline

from flowdro.base.errors import InputError
from flowdro.datamodules.core.labels import listed
from flowdro.models.loading.estimators import METHODS, BoostedTrees, library_of

Kind = Literal["probabilities", "scores", "classes", "values"]

# What the `predict` of a bare booster gives, by its objective. Any other gives values.
_PROBABILITIES = {"binary:logistic", "reg:logistic", "multi:softprob"}
_PROBABILITIES |= {"binary", "cross_entropy", "multiclass"}
# Of these it gives something else, but the raw margins are logits or decide at 0.
_LOGITS = {"binary:logitraw", "multi:softmax", "cross_entropy_lambda"}
_MARGINS = {"binary:hinge", "multiclassova"}
# The values of these have no meaning as classes.
_RANKINGS = ("rank", "lambdarank", "survival:", "custom")

# Where the classifiers are defined whose `predict` is the class with the greatest score.
_PLAIN_CLASSIFIERS = (
    *("sklearn.linear_model.", "sklearn.tree.", "sklearn.naive_bayes.", "sklearn.neighbors."),
    *("sklearn.ensemble._forest.", "sklearn.ensemble._gb.", "sklearn.ensemble._hist_gradient"),
    *("sklearn.neural_network.", "sklearn.discriminant_analysis.", "sklearn.calibration."),
    *("sklearn.svm._classes.LinearSVC", "xgboost.sklearn.", "lightgbm.sklearn."),
)


@dataclass(frozen=True)
class Outputs:
    """How to ask a model, and what its answers are.

    Attributes:
        kind: None where the model does not say, as a bare function does not.
        predict: What gives its decisions as labels, if it has such a thing beside `function`.
    """

    function: Callable[[Any], Any]
    kind: Kind | None
    predict: Callable[[Any], Any] | None = None


def outputs_of(model: Any, *, classifies: bool) -> Outputs:
    """The most telling of the model's methods, for labels that are classes or quantities."""
    if not classifies:
        return Outputs(getattr(model, "predict", model), "values")
    if isinstance(model, BoostedTrees) and own_classes(model) is not None:
        return _booster_outputs(model)
    if isinstance(model, BoostedTrees) and model.objective.startswith(_RANKINGS):
        raise InputError(
            f"the booster's objective is {model.objective!r}, which says nothing of classes. "
            "Give a function from the rows to their probabilities or labels."
        )
    if is_regression(model):
        # A regression on 0 and 1 decides at one half.
        return Outputs(lambda rows: getattr(model, "predict", model)(rows) - 0.5, "scores")
    methods = [*METHODS]
    if getattr(final_step(_owner(model)), "decision_function_shape", None) == "ovo":
        methods.remove("decision_function")  # It has a score for each pair of classes.
    method = next((name for name in methods if hasattr(model, name)), None)
    function = model if method is None else getattr(model, method)
    name = method or getattr(function, "__name__", "")
    if name == "predict" and hasattr(_owner(model), "classes_"):
        return Outputs(function, "classes")
    kinds: dict[str, Kind] = {"predict_proba": "probabilities", "decision_function": "scores"}
    predict = getattr(model, "predict", None) if name in kinds else None
    return Outputs(function, kinds.get(name), predict)


def own_classes(model: Any) -> list[str] | None:
    """The classes in the order of the model's outputs, if it knows them."""
    model = _owner(model)
    if isinstance(model, BoostedTrees):
        classifies = model.objective in _PROBABILITIES | _LOGITS | _MARGINS
        return [str(index) for index in range(max(model.outputs, 2))] if classifies else None
    return [str(name) for name in getattr(model, "classes_", ())] or None


def is_regression(model: Any) -> bool:
    """Whether the model says that it predicts quantities."""
    model = _owner(model)
    if isinstance(model, BoostedTrees):
        return own_classes(model) is None
    if isinstance(model, BaseEstimator):
        return is_regressor(model)
    return getattr(model, "is_regressor", False) is True


def predicts_greatest(model: Any) -> bool:
    """Whether its `predict` is known to give the class with the greatest score."""
    kind = type(final_step(model))
    return f"{kind.__module__}.{kind.__name__}".startswith(_PLAIN_CLASSIFIERS)


def final_step(model: Any) -> Any:
    """The estimator that decides, inside any of scikit-learn's pipelines and searches."""
    while True:
        if type(model) is Pipeline:
            model = model.steps[-1][1]
        elif library_of(model) == "sklearn" and hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            return model


def count_error(outputs: int, classes: Sequence[str]) -> InputError:
    """The refusal of a model that numbers its classes, where the labels are more or fewer."""
    return InputError(
        f"the model tells {outputs} classes apart by number, and the labels are {listed(classes)}, "
        "so it is not known which is which. List its classes in their order: in --loader.classes, "
        "or in the library as the model's attribute classes_."
    )


def _owner(model: Any) -> Any:
    """The model itself, or the one of which it is a method such as `predict_proba`."""
    is_method = getattr(model, "__name__", None) in METHODS
    return getattr(model, "__self__", model) if is_method else model


def _booster_outputs(model: BoostedTrees) -> Outputs:
    if model.objective in _PROBABILITIES:
        return Outputs(model.predict, "probabilities")
    if model.objective in _MARGINS:
        return Outputs(partial(model.predict, raw=True), "scores")

    def probabilities(rows: Any) -> np.ndarray:
        logits = model.predict(rows, raw=True).astype(np.float64)
        return special.expit(logits) if logits.ndim == 1 else special.softmax(logits, axis=1)

    return Outputs(probabilities, "probabilities")
