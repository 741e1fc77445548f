"""The categories that a model was fitted on, read from its encoders or its booster."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from flowdro.base.errors import InputError
from flowdro.datamodules.core.labels import listed
from flowdro.models.loading.estimators import library_of

# Where searches, ensembles, thresholds and calibration keep the models that get their input.
# scikit-learn's histogram boosting encodes its categories in `_preprocessor`.
_WRAPPED = (
    *("best_estimator_", "estimator_", "estimators_", "regressor_", "calibrated_classifiers_"),
    *("estimator", "_preprocessor"),
)
_KEEP_COLUMNS = (OneToOneFeatureMixin, SimpleImputer, FunctionTransformer, str, type(None))


def encoded_categories(model: Any, places: Sequence[int]) -> dict[int, list[Any]]:
    """By place in the table, the categories of the scikit-learn encoder that gets that column.

    Args:
        places: Those of the model's columns, in its order.
    """
    known: dict[int, list[Any]] = {}
    for step, own in _steps(model, list(places)):
        categories = getattr(step, "categories_", None)
        if categories is not None and len(categories) == len(own):
            for place, values in zip(own, categories, strict=True):
                known.setdefault(place, list(values))
    return known


def booster_categories(
    model: Any,
    places: Sequence[int],
    texts: Collection[int],
    categorical: Collection[int],
    shown: Callable[[int], list[Any]],
) -> dict[int, list[Any]]:
    """By place, the columns that XGBoost or LightGBM had as pandas' `category`, with their values.

    The values are empty where the model has not stored them.

    Args:
        texts: The places that hold text, which a booster takes in no other way.
        categorical: The places of all categorical features.
        shown: From a place to the values that the data has there, in their order.
    """
    known: dict[int, list[Any]] = {}
    for step, own in _steps(model, list(places)):
        booster = getattr(step, "booster_", None) or getattr(step, "booster", None)
        if library_of(step) == "xgboost":
            booster = step.get_booster() if hasattr(step, "get_booster") else step
        if library_of(booster) == "xgboost":
            known |= _of_xgboost(booster, own, shown)
        elif library_of(booster) == "lightgbm":
            known |= _of_lightgbm(booster, own, texts, categorical)
    return known


def _of_xgboost(
    booster: Any, places: list[int], shown: Callable[[int], list[Any]]
) -> dict[int, list[Any]]:
    kinds = booster.feature_types or []
    if "c" not in kinds or len(kinds) != len(places):
        return {}
    values: list[Any] = [None] * len(places)
    # XGBoost stores the values from version 3.1 on, and none if it was given codes in an array.
    if hasattr(booster, "get_categories"):
        stored = booster.get_categories(export_to_arrow=True).to_arrow()
        values = [own for _, own in stored] if stored else values
    return {
        place: [] if own is None else _stored_values(own, place, shown)
        for place, kind, own in zip(places, kinds, values, strict=True)
        if kind == "c"
    }


def _stored_values(stored: Any, place: int, shown: Callable[[int], list[Any]]) -> list[Any]:
    """XGBoost counts characters for bytes, so it cuts accented names short and garbles the rest."""
    text = stored.buffers()[-1].to_pybytes() if str(stored.type) == "string" else b""
    if text.isascii():
        return stored.to_pylist()
    values = shown(place)
    if len(values) != len(stored) or not "".join(map(str, values)).encode().startswith(text):
        raise InputError(
            "XGBoost has not kept the names of accented categories, and the data has other ones "
            f"than it was fitted on: {listed(values)}. Give the column as pandas' category with "
            "all the values of its training rows, or give those rows too."
        )
    return values


def _of_lightgbm(
    booster: Any, places: list[int], texts: Collection[int], categorical: Collection[int]
) -> dict[int, list[Any]]:
    """It stores the values of each `category` column, in order, but not which columns they are."""
    values = booster.pandas_categorical or []
    split = booster.params.get("categorical_column") or booster.params.get("categorical_feature")
    split_on = [place for at, place in enumerate(places) if at in (split or ())]
    for further in ((), split_on, categorical):
        chosen = [place for place in places if place in texts or place in further]
        if len(chosen) == len(values):
            return dict(zip(chosen, values, strict=True))
    return {}


def _steps(model: Any, places: list[int]) -> Iterator[tuple[Any, list[int]]]:
    """The model and each part of it that gets columns of the table, with their places."""
    yield model, places
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from _steps(step, places)
            if not isinstance(step, _KEEP_COLUMNS):
                break
    elif isinstance(model, ColumnTransformer):
        for _, step, chosen in getattr(model, "transformers_", ()):
            yield from _steps(step, _selected(model, chosen, places))
    elif isinstance(model, FeatureUnion):
        for _, step in model.transformer_list:
            yield from _steps(step, places)
    elif library_of(model) == "sklearn":
        parts = (getattr(model, name, None) for name in _WRAPPED)
        inner: Any = next((part for part in parts if part is not None), [])
        for part in inner if isinstance(inner, list) else [inner]:
            yield from _steps(part, places)


def _selected(transformer: ColumnTransformer, chosen: Any, places: list[int]) -> list[int]:
    """The places of the columns that a name, a position, a list of those, or a mask chooses."""
    if transformer.n_features_in_ != len(places):
        return []
    by_name = dict(zip(getattr(transformer, "feature_names_in_", ()), places, strict=False))
    if isinstance(chosen, slice):
        start, stop = chosen.start, chosen.stop
        if isinstance(start, str):
            start = places.index(by_name[start])
        # A slice of names includes its end.
        if isinstance(stop, str):
            stop = places.index(by_name[stop]) + 1
        return places[start : stop : chosen.step]
    keys = np.atleast_1d(chosen)
    if keys.dtype.kind == "b":
        keys = np.flatnonzero(keys)
    return [by_name[key] if isinstance(key, str) else places[key] for key in keys.tolist()]
