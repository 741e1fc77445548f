"""Small seeded pipelines, each with an oracle that uses only the model's own predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import (
    calibration,
    compose,
    ensemble,
    impute,
    linear_model,
    model_selection,
    naive_bayes,
    pipeline,
    preprocessing,
    svm,
    tree,
)

from .drawn_tables import pick

XGBOOST = {"n_estimators": 3, "max_depth": 2, "learning_rate": 0.7, "n_jobs": 1}
LIGHTGBM = {"n_estimators": 3, "num_leaves": 4, "learning_rate": 0.7, "n_jobs": 1, "verbose": -1}
LIGHTGBM["min_child_samples"] = 5
TREES = {"max_depth": 3, "random_state": 0}


@dataclass
class Drawn:
    """A `model` for flowdro, and what it `predict`s for rows, as the data spells its labels."""

    model: Any
    predict: Callable[[pd.DataFrame], np.ndarray]
    threshold: float | None = None
    takes_array: bool = False


def draw_model(rng, x: pd.DataFrame, y: pd.Series, classes: int) -> Drawn:
    final = _classifier(rng, classes) if classes else _regressor(rng)
    library = type(final).__module__.partition(".")[0]
    # Boosters take gaps and categories as they come.
    is_bare = library != "sklearn" and rng.random() < 0.5
    is_plain = all(dtype == np.float64 for dtype in x.dtypes)
    takes_array = is_plain and rng.random() < 0.7
    model = final
    if not is_bare:
        model = pipeline.make_pipeline(_preparation(rng, x, library, takes_array), final)
    if classes and rng.random() < 0.35:
        model = _wrapped(rng, model, classes)
    types = {"c": pd.CategoricalDtype(sorted({*x["c"]}))} if is_bare and "c" in x else {}

    def given(rows):
        rows = rows[x.columns].astype(types)
        return rows.to_numpy(copy=True) if takes_array else rows

    names, codes = np.unique(y, return_inverse=True)
    is_numbered = classes and (library == "xgboost" or rng.random() < 0.3)
    model.fit(given(x), codes if is_numbered else y)

    def predict(rows):
        answers = model.predict(given(rows))
        return names[answers] if is_numbered else answers

    drawn = Drawn(model, predict, takes_array=takes_array)
    form = pick(rng, ["model", "model", "model", "threshold", "labels", "probabilities", "booster"])
    objective = getattr(final, "objective", None)
    has_probabilities = hasattr(model, "predict_proba") and objective in _WITH_PROBABILITIES
    # A booster that regresses on the labels 0 and 1 decides at one half.
    at_half = objective in ("reg:squarederror", "regression") and [*names] == [0, 1]
    at_half = at_half and y.dtype.kind != "f"
    # For a bare function, the library takes such labels for quantities.
    are_reals = y.dtype.kind == "f" and classes > 2
    if form == "threshold" and classes == 2 and has_probabilities:
        drawn.threshold = threshold = pick(rng, [0.25, 0.5, 0.7])
        drawn.predict = lambda rows: names[
            1 * (model.predict_proba(given(rows))[:, 1] >= threshold)
        ]
    elif form == "labels" and classes and y.dtype.kind != "f":
        drawn.model, drawn.takes_array = predict, False
    elif form == "probabilities" and classes and has_probabilities and not are_reals:
        drawn.model, drawn.takes_array = (lambda rows: model.predict_proba(given(rows))), False
        drawn.predict = lambda rows: names[model.predict_proba(given(rows)).argmax(axis=1)]
    elif form == "booster" and model is final and (has_probabilities or at_half or not classes):
        drawn.model = model.get_booster() if library == "xgboost" else model.booster_
    return drawn


_WITH_PROBABILITIES = (None, "binary:logistic", "multi:softprob", "multi:softmax", "binary")
_WITH_PROBABILITIES += ("multiclass", "cross_entropy")


def _classifier(rng, classes):
    if classes == 2:
        xgboosts = ["binary:logistic", "binary:logitraw", "binary:hinge", "reg:squarederror"]
        lightgbms = ["binary", "cross_entropy", "cross_entropy_lambda", "regression"]
    else:
        xgboosts, lightgbms = ["multi:softprob", "multi:softmax"], ["multiclass", "multiclassova"]
    family = pick(rng, ["linear", "trees", "trees", "other", "xgboost", "lightgbm"])
    if family == "xgboost":
        booster = pick(rng, ["gbtree", "gbtree", "dart"])
        return xgboost.XGBClassifier(
            **XGBOOST, objective=pick(rng, xgboosts), booster=booster, enable_categorical=True
        )
    if family == "lightgbm":
        zero_as_missing = bool(rng.random() < 0.2)
        return lightgbm.LGBMClassifier(
            **LIGHTGBM, objective=pick(rng, lightgbms), zero_as_missing=zero_as_missing
        )
    families = {
        "linear": [
            linear_model.LogisticRegression(max_iter=20),
            linear_model.RidgeClassifier(),
            svm.LinearSVC(max_iter=50, random_state=0),
        ],
        "trees": [
            tree.DecisionTreeClassifier(**TREES),
            ensemble.RandomForestClassifier(2, **TREES),
            ensemble.ExtraTreesClassifier(2, **TREES),
            ensemble.GradientBoostingClassifier(n_estimators=2, learning_rate=0.7, **TREES),
            ensemble.HistGradientBoostingClassifier(max_iter=2, learning_rate=0.7, **TREES),
        ],
        "other": [naive_bayes.BernoulliNB(), svm.SVC(max_iter=50)],
    }
    return pick(rng, families[family])


def _regressor(rng):
    regressors = [
        linear_model.Ridge(),
        tree.DecisionTreeRegressor(**TREES),
        xgboost.XGBRegressor(
            **XGBOOST,
            objective=pick(rng, ["reg:squarederror", "count:poisson"]),
            enable_categorical=True,
        ),
        lightgbm.LGBMRegressor(**LIGHTGBM, objective=pick(rng, ["regression", "tweedie"])),
    ]
    return pick(rng, regressors)


def _preparation(rng, x, library, takes_array):
    steps = []
    has_gaps = x[["a", "b"]].isna().any(axis=None)
    if (has_gaps and library == "sklearn") or rng.random() < 0.2:
        strategy = pick(rng, ["mean", "median", "constant"])
        steps.append(impute.SimpleImputer(strategy=strategy, add_indicator=bool(rng.integers(2))))
    scalers = [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(copy=False),
        preprocessing.MinMaxScaler(clip=bool(rng.integers(2))),
        preprocessing.RobustScaler(),
        preprocessing.MaxAbsScaler(),
        "passthrough",
    ]
    steps.append(pick(rng, scalers))
    if takes_array:
        return pipeline.make_pipeline(*steps)
    parts = [(pipeline.make_pipeline(*steps), ["a", "b"])]
    if "c" in x:
        encoders = [
            preprocessing.OneHotEncoder(handle_unknown="ignore"),
            preprocessing.OneHotEncoder(drop="first", sparse_output=False),
            preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        ]
        parts.append((pick(rng, encoders), ["c"]))
    return compose.make_column_transformer(*parts, remainder=pick(rng, ["passthrough", "drop"]))


def _wrapped(rng, model, classes):
    wrappers = [
        model_selection.GridSearchCV(model, {}, cv=2),
        calibration.CalibratedClassifierCV(
            model, method=pick(rng, ["sigmoid", "isotonic"]), cv=2, ensemble=bool(rng.integers(2))
        ),
    ]
    if classes == 2:
        threshold = pick(rng, [0.2, 0.65])
        wrappers.append(model_selection.FixedThresholdClassifier(model, threshold=threshold))
    return pick(rng, wrappers)
