"""The command measures the user's model as it is: its file, its classes and its task."""

from pathlib import Path

import catboost
import joblib
import numpy as np
import pandas as pd
import pytest
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(90, 2)).round(2), columns=["a", "b"])
WORDS = X.assign(c=RNG.choice(["north", "south"], 90))
Y = (X["a"] + (WORDS["c"] == "north") + RNG.normal(size=90) > 0.5).to_numpy(int)
FLAGS = ["--data=train.csv", "--test_data=test.csv", "--label=y", "--radius=0.2"]
FLAGS += ["--evaluation.steps=2", "--certificate.seconds=0"]
CATBOOST = {"iterations": 5, "depth": 2, "verbose": 0, "thread_count": 1}


def write(x, y):
    x.assign(y=y)[:60].to_csv("train.csv", index=False)
    x.assign(y=y)[60:].to_csv("test.csv", index=False)


def saved(model):
    joblib.dump(model, "model.joblib")
    Path("prod.py").write_text("import joblib\ndef load(): return joblib.load('model.joblib')")
    return "prod.py:load"


def clean(cli, model):
    answer = cli("attack", *FLAGS, "--model", model, "--out=run")
    assert answer.status == 0, answer.err
    return pd.read_csv("run/results.csv").set_index("method").loc["clean"]


@pytest.mark.parametrize("names", [["Fraud", "accepted"], [1, 2]])
def test_numbered_classes_follow_the_labels_as_scikit_learn_sorts_them(cli, names):
    write(X, np.array(names)[Y])
    model = LogisticRegression().fit(X, Y)
    assert clean(cli, saved(model))["accuracy"] == pytest.approx(model.score(X[60:], Y[60:]))


def test_a_regressor_on_whole_numbers_is_a_regression(cli):
    write(X, y := (2 * X["a"]).round().astype(int))
    model = DecisionTreeRegressor(random_state=0).fit(X[:60], y[:60])
    errors = model.predict(X[60:]) - y[60:]
    assert clean(cli, saved(model))["rmse"] == pytest.approx((errors**2).mean() ** 0.5)


def test_a_catboost_file_keeps_its_categories_and_threshold(cli):
    write(WORDS, y := np.array(["no", "yes"])[Y])
    model = catboost.CatBoostClassifier(**CATBOOST, cat_features=["c"], learning_rate=1)
    model.fit(WORDS, y).set_probability_threshold(0.8)
    model.save_model("model.cbm")
    assert clean(cli, "model.cbm")["accuracy"] == pytest.approx(model.score(WORDS[60:], y[60:]))


def test_a_catboost_file_of_counts(cli):
    write(X, y := (X["a"] + 3).round().clip(lower=0).astype(int))
    model = catboost.CatBoostRegressor(**CATBOOST, loss_function="Poisson").fit(X.to_numpy(), y)
    model.save_model("model.cbm")
    errors = model.predict(X[60:].to_numpy()) - y[60:]
    assert clean(cli, "model.cbm")["rmse"] == pytest.approx((errors**2).mean() ** 0.5)


@pytest.mark.parametrize("by_column", [False, True])
def test_an_onnx_file(cli, by_column):
    x = WORDS.astype({"a": "float32", "b": "float32"}) if by_column else X.to_numpy(np.float32)
    y = np.array(["no", "yes"])[Y]
    write(WORDS if by_column else X, y)
    encoder = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    model = make_pipeline(*([encoder] if by_column else []), LogisticRegression()).fit(x, y)
    graph = skl2onnx.to_onnx(model, x[:1], options={"zipmap": by_column})
    Path("model.onnx").write_bytes(graph.SerializeToString())
    assert clean(cli, "model.onnx")["accuracy"] == pytest.approx(model.score(x[60:], y[60:]))


@pytest.mark.parametrize(("file", "start"), [("model.cbm", b"CBM1"), ("model.onnx", b"\x08")])
def test_a_damaged_model_file_is_named(refused, file, start):
    write(X, Y)
    Path(file).write_bytes(start + bytes(20))
    assert file in refused("attack", *FLAGS, "--model", file, "--out=run")
