"""Which output is which class, and what the outputs mean: against the model's own decisions."""

import catboost
import lightgbm
import numpy as np
import pytest
import torch
import xgboost
from scipy import special
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from flowdro.base.errors import InputError
from flowdro.problem.domain import Domain
from flowdro.problem.estimator import make_estimator
from flowdro.problem.labels import read_labels

X = np.random.default_rng(0).normal(size=(120, 2)).astype(np.float32).astype(float)
TWO = (X[:, 0] + np.random.default_rng(1).normal(size=120) > 0).astype(int)
THREE = np.digitize(X[:, 0], [-0.5, 0.5])
XGB = {"n_estimators": 3, "max_depth": 2, "n_jobs": 1}


def target_of(model, labels, loss=None, x=X):
    classes, y = read_labels(np.asarray(labels), model, loss)
    x = torch.tensor(x).float()
    return make_estimator(model, loss, Domain((2,)), None, classes, x, y), classes, x


def decisions(model, labels, loss=None, x=X):
    target, classes, x = target_of(model, labels, loss, x)
    assert target.output(x).argmax(dim=1).equal(target.final_output(x).argmax(dim=1))
    return np.array(classes)[target.final_output(x).argmax(dim=1)].tolist()


@pytest.mark.parametrize(
    "names",
    [[1, 2], [-1, 1], ["Fraud", "accepted"], ["A", "a"], [False, True], [9, 10], [0.0, 1.0]],
)
def test_outputs_follow_the_labels_as_scikit_learn_sorts_them(names):
    labels = np.array(names)[TWO]
    numbered, named = LogisticRegression().fit(X, TWO), LogisticRegression().fit(X, labels)
    own = [str(label) for label in named.predict(X)]
    models = [named, named.predict, named.decision_function, numbered, numbered.predict_proba]
    models += [lambda x: named.predict_proba(x)[:, 1], lambda x: named.decision_function(x) > 0]
    models += [lambda x: named.predict(x), lambda x: np.log(named.predict_proba(x))]
    models += [lambda x: named.predict(x).astype(object)]
    for model in models:
        assert decisions(model, labels) == own


def test_the_models_classes_count_where_the_rows_lack_one():
    model, rows = xgboost.XGBClassifier(**XGB).fit(X, THREE), THREE > 0
    for given in (model, model.get_booster()):
        assert decisions(given, THREE[rows], x=X[rows]) == [*map(str, model.predict(X[rows]))]


def test_a_function_may_name_its_classes_in_any_order():
    def model(x):
        return special.softmax(np.c_[x[:, 0], -x[:, 0], np.full(len(x), -9)], axis=1)

    model.classes_ = ["up", "down", "never"]
    labels = np.where(X[:, 0] > 0, "up", "down")
    assert decisions(model, labels) == labels.tolist()


def test_probabilities_of_only_zero_and_one_are_still_probabilities():
    target, _, _ = target_of(lambda x: (x[:, 0] > 0) * 1.0, TWO)
    assert target.gives_probabilities


def test_margins_between_zero_and_one_still_decide_at_zero():
    def decision_function(x):
        return 0.25 + x[:, 0] / 100

    assert {*decisions(decision_function, TWO)} == {"1"}


@pytest.mark.parametrize(
    ("objective", "decide"),
    [
        ("binary:logistic", lambda values: values > 0.5),
        ("binary:logitraw", lambda values: values > 0),
        ("binary:hinge", lambda values: values),
        ("reg:squarederror", lambda values: values > 0.5),
        ("multi:softmax", lambda values: values),
        ("multi:softprob", lambda values: values.argmax(axis=1)),
        ("binary", lambda values: values > 0.5),
        ("regression", lambda values: values > 0.5),
        ("multiclassova", lambda values: values.argmax(axis=1)),
    ],
)
def test_a_bare_boosters_objective_gives_its_link(objective, decide):
    y = THREE if objective.startswith("multi") else TWO
    settings = {"objective": objective, "nthread": 1} | ({"num_class": 3} if y is THREE else {})
    if ":" in objective:
        booster = xgboost.train(settings, xgboost.DMatrix(X, y), 3)
        values = booster.inplace_predict(X)
    else:
        booster = lightgbm.train(settings | {"verbose": -1}, lightgbm.Dataset(X, y), 3)
        values = booster.predict(X)
    assert decisions(booster, y) == [str(int(label)) for label in decide(values)]


def test_a_threshold_of_the_models_own_holds_where_no_clean_row_shows_it():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(X, TWO)
    probabilities = model.predict_proba(X)[:, 1]
    clear = (probabilities < 0.2) | (probabilities > 0.5)
    target, _, _ = target_of(model, TWO[clear], x=X[clear])
    x = torch.tensor(X).float()
    assert (target.output(x).argmax(dim=1).numpy() == model.predict(X)).all()
    assert target.scores(x).softmax(dim=1)[:, 1].numpy() == pytest.approx(probabilities)


def test_a_regressor_on_whole_numbers_is_a_regression():
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, THREE), 2)
    cats = catboost.CatBoostRegressor(iterations=2, verbose=0, thread_count=1).fit(X, THREE)
    for model in (DecisionTreeRegressor().fit(X, THREE), booster, cats, make_pipeline(cats)):
        target, classes, _ = target_of(model, THREE)
        assert (classes, target.kind) == (None, "values")


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (lambda x: x[:, 0], TWO, "call the function decision_function"),
        (lambda x: np.eye(3)[np.digitize(x[:, 0], [0, 1])], TWO + 1, "tells 3 classes apart"),
        (lambda x: 1 * (x[:, 0] > 0), TWO + 1, "answers '0', which is none of the classes"),
        (lambda x: x[:, 0] / 9 + 0.5, THREE, "the loss 'mse'"),
        (LogisticRegression().fit(X, THREE), np.array(["a", "b"])[TWO], "tells 3 classes apart"),
        (LinearRegression().fit(X, TWO), np.array(["a", "b"])[TWO], "regression needs numbers"),
    ],
)
def test_what_cannot_be_known_is_refused(model, labels, message):
    with pytest.raises(InputError, match=message):
        target_of(model, labels)
