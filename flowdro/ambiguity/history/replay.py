"""A past domain's shift, replayed on the test data.

This stands in for the model's real figure there, where the domain has no labels or the model was
trained on it.
"""

import numpy as np
import pandas as pd
import torch
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from flowdro.ambiguity.population import Population
from flowdro.problem.shift import Shift

# A regression's labels are cut at these quantiles, and the parts are treated as classes.
_QUARTILES = (0.25, 0.5, 0.75)
_NEIGHBOURS, _MOST_MATCHED = 3, 2000


def replay_with_labels(test: Population, domain: Population) -> Population:
    """Each class takes the domain's share, and moves to the domain's mean of that class."""
    own, other = _strata(test, domain)
    delta, factors = torch.zeros_like(test.x), torch.zeros(len(test), dtype=torch.float64)
    for stratum in np.intersect1d(own, other):
        here, there = torch.from_numpy(own == stratum), torch.from_numpy(other == stratum)
        delta[here.to(delta.device)] = _between_means(test, domain, here, there)
        share = domain.weights[there].sum() / domain.weights.sum()
        factors[here] = (share * test.weights.sum() / test.weights[here].sum()).nan_to_num(0, 0)
    return test.shifted(Shift(_moved(test, delta), factors))


def replays_without_labels(test: Population, domain: Population) -> list[Population]:
    """Two readings of the features' change: the same cases read differently, or other cases.

    In the first, every row moves by the change of the means and keeps its label. In the second,
    the rows are weighted to look like the domain's, which follows spreads and categories too.
    """
    delta = _between_means(test, domain, slice(None), slice(None)).expand_as(test.x)
    moved = test.shifted(Shift(points=_moved(test, delta)))
    if test.features.columns.empty:
        return [moved]
    return [moved, test.shifted(Shift(weights=_neighbour_weights(test, domain)))]


def _neighbour_weights(test: Population, domain: Population) -> Tensor:
    """For each test row, the weight of the domain's rows to which it is among the nearest."""
    table = pd.get_dummies(pd.concat([test.features, domain.features]), dtype=float)
    spreads = table[: len(test)].std()
    table = (table - table[: len(test)].mean()) / spreads.where(spreads > 0)
    own, other = np.split(table.fillna(0).to_numpy(), [len(test)])
    drawn = np.random.default_rng(0).permutation(len(other))[:_MOST_MATCHED]
    count = min(_NEIGHBOURS, len(own))
    nearest = NearestNeighbors(n_neighbors=count).fit(own).kneighbors(other[drawn])[1]
    shares = domain.weights.numpy()[drawn].repeat(count)
    factors = torch.from_numpy(np.bincount(nearest.ravel(), shares, len(own))) / test.weights
    return factors.nan_to_num(0, 0)


def _strata(test: Population, domain: Population) -> list[np.ndarray]:
    labels = [each.answers.label.reshape(len(each), -1)[:, 0].numpy() for each in (test, domain)]
    if test.answers.prediction is not None:
        return labels
    return [np.digitize(each, np.quantile(labels[0], _QUARTILES)) for each in labels]


def _between_means(
    test: Population, domain: Population, here: Tensor | slice, there: Tensor | slice
) -> Tensor:
    """The change of the mean of those rows in standard units, from the values that are given."""
    change = _mean(domain, there) - _mean(test, here)
    return change.nan_to_num(0).to(test.x) / test.problem.target.domain.scale


def _mean(population: Population, rows: Tensor | slice) -> Tensor:
    x, table = population.x.cpu().double(), population.problem.rows
    given = torch.ones_like(x)
    if table is not None:
        given[:, : len(table.columns)] = torch.from_numpy(np.isfinite(table.values))
    weights = (given * population.weights.view(-1, *[1] * (x.dim() - 1)))[rows]
    return (x[rows] * weights).sum(dim=0) / weights.sum(dim=0)


def _moved(test: Population, delta: Tensor) -> Tensor:
    return test.problem.target.domain.move(test.x, delta).cpu()
