"""The split of a change in the metric between class shares, features and labels given features.

The test data is first given the reference's class shares. Both samples are then weighted towards
the distribution of features that they share. What differs between them there is owed to the labels
given the features, and the way to it from either side is owed to the features.

References:
    Cai, Namkoong and Yadlowsky (2023), https://arxiv.org/abs/2303.02011
    Li, Morgan and Zaslavsky (2018), https://arxiv.org/abs/1404.1785
"""

import math

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from flowdro.ambiguity.cross_fitting import cross_fit
from flowdro.ambiguity.population import Population
from flowdro.metrics.base import standard_error

# Below this share of probability in common, the weights would rest on a few rows.
_LEAST_OVERLAP = 0.1
_ROWS_FOR_A_COEFFICIENT = 20


def split_change(test: Population, reference: Population) -> pd.DataFrame | None:
    """Each `cause` with its `change` of the metric, or None if the samples hardly overlap.

    The changes add up to the reference's figure less the test data's. Their `se` takes the weights
    as given.
    """
    shares = _class_share_factors(test, reference)
    if not shares.any():
        return None
    chances = _chance_of_second(test, reference, shares)
    in_test, in_reference = np.split(chances, [len(test)])
    common = np.average(in_test, weights=test.weights.numpy() * shares) + np.average(
        1 - in_reference, weights=reference.weights.numpy()
    )
    steps: list[tuple[Population, np.ndarray | float]]
    steps = [(test, 1.0), (test, shares), (test, shares * in_test)]
    steps += [(reference, 1 - in_reference), (reference, 1.0)]
    values = np.array([population.value(factor) for population, factor in steps])
    if common < _LEAST_OVERLAP or np.isnan(values).any():
        return None
    influences = [population.influence(factor) for population, factor in steps]
    changes = np.diff(values)
    own = [standard_error(influences[at + 1] - influences[at]) for at in (0, 1, 3)]
    between = math.hypot(*map(standard_error, influences[2:4]))
    causes = [
        ("class shares", changes[0], own[0]),
        ("features", changes[1] + changes[3], math.hypot(*own[1:])),
        ("labels given features", changes[2], between),
    ]
    is_regression = test.answers.prediction is None
    return pd.DataFrame(causes[1:] if is_regression else causes, columns=["cause", "change", "se"])


def _class_share_factors(first: Population, second: Population) -> np.ndarray:
    """The factor on each weight of `first` that gives it the class shares of `second`."""
    if first.answers.prediction is None:
        return np.ones(len(first))
    labels = [each.answers.label.view(-1).long() for each in (first, second)]
    count = int(torch.cat(labels).max()) + 1
    old, new = (
        label.bincount(each.weights / each.weights.sum(), minlength=count)
        for label, each in zip(labels, (first, second), strict=True)
    )
    return (new / old)[labels[0]].nan_to_num(0, 0).numpy()


def _chance_of_second(first: Population, second: Population, factors: np.ndarray) -> np.ndarray:
    """For the rows of both, the chance by its features that a row is of `second`, at even odds.

    Its last step is a logistic regression, whose overlap weights balance each of its inputs
    exactly. One of those is the expected harm, which is what matters for the metric.

    Args:
        factors: On the weights of `first`.
    """
    predictors = pd.concat([first.predictors, second.predictors], ignore_index=True)
    is_second = np.arange(len(predictors)) >= len(first)
    parts = first.weights.numpy() * factors, second.weights.numpy()
    weights = np.concatenate([part / part.sum() for part in parts]) * len(predictors) / 2
    by_trees = cross_fit(predictors, is_second.astype(float), weights).clip(0.01, 0.99)
    harms = np.append(first.harmfulness(), np.zeros(len(second)))
    expected = cross_fit(predictors, harms, np.append(first.weights, parts[1]), ~is_second)
    inputs = np.column_stack([logit(by_trees), expected])
    numbers = predictors.select_dtypes("number")
    if _ROWS_FOR_A_COEFFICIENT * numbers.shape[1] <= min(len(first), len(second)):
        inputs = np.column_stack([inputs, numbers.fillna(numbers.mean()).fillna(0)])
    inputs = StandardScaler().fit_transform(inputs)
    regression = LogisticRegression(C=10, max_iter=1000)
    return regression.fit(inputs, is_second, sample_weight=weights).predict_proba(inputs)[:, 1]
