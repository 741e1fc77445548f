import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowdro.bounds.certified_error import certified_options, population_accuracy
from flowdro.metrics.accuracy import Accuracy
from flowdro.metrics.base import Answers


def certified_accuracy(radii, radius):
    label = torch.zeros(len(radii)).long()
    clean = Answers(label, label, label)
    return certified_options(Accuracy("accuracy", "ab"), clean, radii, None).limit(radius)


@given(st.lists(st.floats(0, 5), min_size=1, max_size=20), st.floats(0.01, 3))
def test_the_knapsack_is_the_least_of_the_dual_bounds(radii, radius):
    squares = np.square(radii).round(6)
    multipliers = [0, *(1 / squares[squares > 0])]
    errors = [m * radius**2 + (1 - m * squares).clip(min=0).mean() for m in multipliers]
    assert certified_accuracy(torch.tensor(squares).sqrt(), radius) == pytest.approx(
        1 - min(errors)
    )


@pytest.mark.parametrize("count", [20, 500])
def test_the_population_bound_fails_no_more_often_than_it_may(count):
    # A tenth is wrong, and the rest lie uniformly within 1: moving those within d costs 0.3·d³.
    radius, generator = 0.2, torch.Generator().manual_seed(0)
    truth = 0.9 * (1 - (radius**2 / 0.3) ** (1 / 3))
    samples = (torch.rand(200, count, generator=generator) - 0.1).clamp(min=0) / 0.9
    bounds = np.array([population_accuracy(radii, radius, 0.8) for radii in samples])
    assert (bounds > truth).mean() <= 0.2
    assert bounds.mean() > truth - 2 / count**0.5
    assert np.mean([certified_accuracy(radii, radius) > truth for radii in samples]) > 0.3
