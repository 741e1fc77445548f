"""The metrics against scikit-learn, and the worst choice of moves against brute force."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from flowdro.metrics.base import Answers
from flowdro.metrics.options import Options
from flowdro.metrics.registry import METRICS

cost = st.sampled_from([0.0, 0.25, 1.0, 2.0, 5.0, 9.0, math.inf])


def flips(name, costs, label=None):
    """Each sample is right, and may be made wrong at its cost."""
    costs = torch.as_tensor(costs)
    label = torch.zeros(len(costs)).long() if label is None else torch.tensor(label)
    answers = [Answers(label, 0 * label, prediction) for prediction in (label, 1 - label)]
    both = torch.stack([torch.zeros_like(costs), costs], dim=1)
    return Options(METRICS[name](name, "ab"), answers, both, None)


@given(st.lists(cost, min_size=1, max_size=8), st.sampled_from([0, 0.5, 1, 1.5, 4]))
def test_no_choice_of_samples_within_the_budget_leaves_less_accuracy(costs, radius):
    choices = (each for n in range(len(costs) + 1) for each in itertools.combinations(costs, n))
    most = max(len(each) for each in choices if sum(each) <= len(costs) * radius**2)
    assert flips("accuracy", costs).value(radius)[0] == pytest.approx(1 - most / len(costs))


@pytest.mark.parametrize("name", ["precision", "recall", "balanced_accuracy"])
@given(st.lists(st.tuples(cost, st.integers(0, 1)), max_size=6), st.sampled_from([0.3, 0.7, 1.5]))
def test_the_limit_and_the_choice_lie_on_either_side_of_brute_force(name, samples, radius):
    costs, label = map(np.array, zip((1.0, 0), (2.0, 1), *samples, strict=True))
    options, metric = flips(name, costs, label), METRICS[name](name, "ab")
    exact = min(
        metric.value(Answers(*map(torch.tensor, (label, label, label ^ moved))))
        for moved in map(np.array, itertools.product([0, 1], repeat=len(costs)))
        if costs[moved == 1].sum() <= len(costs) * radius**2
    )
    assert options.limit(radius) - 1e-9 <= exact <= options.value(radius)[0] + 1e-9


def test_uniform_distances_give_the_closed_form_and_its_true_spread():
    """With d uniform on [0, 1], an error e costs e³/3."""
    draws = torch.rand(300, 1000, generator=torch.Generator().manual_seed(0))
    values, claimed = torch.tensor([flips("accuracy", d.square()).value(0.2) for d in draws]).T
    assert 1 - values.mean() == pytest.approx((3 * 0.2**2) ** (1 / 3), abs=0.003)
    assert claimed.mean() == pytest.approx(values.std().item(), rel=0.12)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_auc_and_its_standard_error(classes):
    def draw(seed):
        rng = np.random.default_rng(seed)
        label = rng.integers(classes, size=200)
        votes = rng.integers(1, 6, (200, classes)) + 2 * np.eye(classes)[label]
        chances = votes / votes.sum(axis=1, keepdims=True)
        tensors = map(torch.tensor, (label, label, label, np.log(chances)))
        return Answers(*tensors), label, chances[:, 1] if classes == 2 else chances

    auc, (answers, label, chances) = METRICS["auc"]("auc"), draw(0)
    assert auc.value(answers) == pytest.approx(
        metrics.roc_auc_score(label, chances, multi_class="ovr")
    )
    spread = np.std([auc.value(draw(seed)[0]) for seed in range(150)])
    assert auc.standard_error(answers) == pytest.approx(spread, rel=0.2)
