"""Scores and thresholds, against the model's own probabilities."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC
from torch import nn

from flowdro.base.errors import InputError
from flowdro.problem.domain import Domain
from flowdro.problem.estimator import make_estimator
from flowdro.problem.preflight import make_target

X = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] + torch.randn(200, generator=torch.Generator().manual_seed(1)) > 0).long()
ROWS = X.double().numpy()


def estimator(model, y=Y):
    classes = None if y.is_floating_point() else [*map(str, range(y.max() + 1))]
    return make_estimator(model.fit(ROWS, y.numpy()), None, Domain((2,)), None, classes, X, y)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), RandomForestClassifier(10, random_state=0)]
)
def test_a_threshold_decides_ties_for_class_one_and_leaves_the_scores(model):
    target = estimator(model).with_threshold(0.3)
    own = model.predict_proba(ROWS)
    assert target.scores(X).softmax(dim=1).numpy() == pytest.approx(own, abs=1e-12)
    for output in (target.output(X), target.final_output(X)):
        assert (output.argmax(dim=1).numpy() == (own[:, 1] >= 0.3)).all()


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_threshold_on_a_network(outputs):
    model = nn.Linear(2, outputs)
    target = make_target(model, None, Domain((2,)), X, Y).with_threshold(0.45)
    own = model(X).sigmoid()[:, 0] if outputs == 1 else model(X).softmax(dim=1)[:, 1]
    assert target.scores(X).softmax(dim=1)[:, 1] == pytest.approx(own.tolist(), abs=1e-6)
    for output in (target.output(X), target.final_output(X)):
        assert (output.argmax(dim=1) == (own >= 0.45)).all()


def test_a_regressions_scores_are_its_own_float64_values():
    model = LinearRegression()
    target = estimator(model, X[:, 0] / 3 + 1000)
    assert np.array_equal(target.scores(X)[:, 0].numpy(), model.predict(ROWS))


@pytest.mark.parametrize(
    ("model", "y", "threshold", "message"),
    [
        (LinearSVC(), Y, 0.3, "only margins"),
        (LogisticRegression(), torch.arange(200) % 3, 0.3, "there are 3"),
        (LinearRegression(), X[:, 0], 0.3, "for a classifier"),
        (LogisticRegression(), Y, 30, "between 0 and 1"),
    ],
)
def test_a_threshold_that_means_nothing_is_refused(model, y, threshold, message):
    with pytest.raises(InputError, match=message):
        estimator(model, y).with_threshold(threshold)
