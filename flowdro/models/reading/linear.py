"""The weights and the link of scikit-learn's linear classifiers."""

from typing import Any

import numpy as np
from scipy import sparse

from flowdro.base.errors import UnreadableError
from flowdro.models.reading.known import known_class
from flowdro.models.reading.links import Link, logistic, response

_LOGISTIC = ("LogisticRegression", "LogisticRegressionCV")
_CLASSES = (
    *_LOGISTIC,
    *("RidgeClassifier", "RidgeClassifierCV", "LinearDiscriminantAnalysis", "LinearSVC"),
    *("SGDClassifier", "Perceptron", "PassiveAggressiveClassifier"),
)
_KERNELS = ("SVC", "NuSVC")


def is_linear(model: Any) -> bool:
    name = known_class(model)
    return name in _CLASSES or (name in _KERNELS and model.kernel == "linear")


def read_weights(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The weights, of shape (features, classes), and the bias of each class's score."""
    if type(model).__name__ in _KERNELS and len(model.classes_) > 2:
        raise UnreadableError(f"its {type(model).__name__} decides by a vote of pairs of classes")
    rows = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    weights = np.atleast_2d(rows).T.astype(np.float64)
    bias = model.intercept_ + np.zeros(weights.shape[1])
    if len(bias) == 1:
        return np.pad(weights, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
    return weights, bias


def read_link(model: Any) -> Link:
    name, loss = type(model).__name__, getattr(model, "loss", None)
    if name in _LOGISTIC:
        # Until scikit-learn 1.8, this setting took the softmax of (−score, score).
        return Link(logistic(2 if getattr(model, "multi_class", None) == "multinomial" else 1))
    if name == "LinearDiscriminantAnalysis" or (name, loss) == ("SGDClassifier", "log_loss"):
        return Link(logistic())
    if (name, loss) == ("SGDClassifier", "modified_huber"):
        return Link(response(lambda margin: (np.clip(margin, -1, 1) + 1) / 2))
    return Link()
