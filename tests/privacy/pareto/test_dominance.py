import numpy as np
import pytest
import torch
from botorch.utils.multi_objective import Hypervolume, is_non_dominated
from scipy.stats import norm

from flowdro.privacy.pareto.acquisition import (
    NORMAL_NODES,
    expected_gain,
    probability_of_improvement,
)
from flowdro.privacy.pareto.dominance import hypervolume, non_dominated, open_boxes


def cloud(seed, dimensions):
    """Points with ties and repeats, some of them beyond the reference at 0.9."""
    return np.random.default_rng(seed).random((25, dimensions)).round(1 + seed % 2)


@pytest.mark.parametrize("dimensions", [2, 3, 4])
@pytest.mark.parametrize("seed", range(6))
def test_fronts_and_hypervolumes_match_botorch(seed, dimensions):
    points, reference = cloud(seed, dimensions), np.full(dimensions, 0.9)
    flipped = torch.from_numpy(-points)
    optimal = is_non_dominated(flipped)
    expected = Hypervolume(torch.from_numpy(-reference)).compute(flipped[optimal])
    assert non_dominated(points).tolist() == optimal.tolist()
    assert hypervolume(points, reference) == pytest.approx(expected, abs=1e-12)


def test_the_front_of_zdt1_has_its_known_hypervolume():
    x = np.linspace(0, 1, 1000)
    front = np.column_stack([x, 1 - np.sqrt(x)])
    assert hypervolume(front, np.array([11.0, 11.0])) == pytest.approx(120.6667, abs=1e-3)


def test_points_beyond_the_reference_count_for_nothing():
    assert hypervolume(np.array([[2.0, 0.0]]), np.ones(2)) == 0
    assert hypervolume(np.empty((0, 2)), np.ones(2)) == 0


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_gain_of_a_known_point_is_the_hypervolume_that_it_adds(dimensions):
    points, new, reference = cloud(1, dimensions) + 0.2, cloud(3, dimensions), np.ones(dimensions)
    before = hypervolume(points, reference)
    added = [hypervolume(np.vstack([points, one]), reference) - before for one in new]
    assert max(added) > 0
    assert expected_gain(list(new.T[..., None]), open_boxes(points, reference)) == pytest.approx(
        added
    )


def test_with_no_front_the_gain_is_a_width_times_the_expected_improvement():
    boxes = open_boxes(np.empty((0, 2)), np.array([3.0, 1.0]))
    z = (1 - 0.8) / 0.5
    expected = (3 - 1) * 0.5 * (z * norm.cdf(z) + norm.pdf(z))
    gain = expected_gain([np.ones((1, 1)), 0.8 + 0.5 * NORMAL_NODES[None]], boxes)
    assert gain == pytest.approx([expected], rel=3e-3)


def test_a_gaussian_centred_on_the_only_point_improves_three_times_in_four():
    boxes = open_boxes(np.zeros((1, 2)), np.full(2, 100.0))
    chance = probability_of_improvement(np.zeros((1, 2)), np.array([[1.0, 3.0]]), boxes)
    assert chance == pytest.approx([0.75])
