import numpy as np
import pytest

from flowdro.jobs.pareto.algorithms.svt import SparseVector
from flowdro.jobs.pareto.config import ErrorConfig, ParetoConfig
from flowdro.privacy.dp import sparse_vector


@pytest.mark.parametrize(("noise", "bound"), [(0.1, 5), (20, 1), (1.3, 15)])
def test_epsilon_has_its_closed_form(noise, bound):
    expected = (1 + (2 * bound) ** (1 / 3)) * (1 + (2 * bound) ** (2 / 3)) / noise
    assert sparse_vector.epsilon(noise, bound) == pytest.approx(expected)


def test_reference_value():
    assert sparse_vector.epsilon(0.1, 5) == pytest.approx(177.960235, abs=1e-6)


def test_a_false_query_passes_as_often_as_the_two_laplace_noises_imply():
    a, b = sparse_vector.scales(2.0, 4)
    assert (a, b) == pytest.approx((2 / 3, 4 / 3))
    expected = (b**2 * np.exp(-0.5 / b) - a**2 * np.exp(-0.5 / a)) / (2 * (b**2 - a**2))
    passed = sparse_vector.select(np.zeros((400_000, 1), bool), 2.0, 4, np.random.default_rng(0))
    assert passed.mean() == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize(("bound", "error"), [(5, 1 / 3), (10, 0), (15, 0)])
def test_without_noise_only_the_bound_costs_recall(bound, error):
    settings = {"noise": 1e-6, "bound": bound}
    algorithm = SparseVector(ParetoConfig(error=ErrorConfig(inputs=3)))
    errors = algorithm.errors(settings, 4, "val", np.random.default_rng(0))
    assert errors == pytest.approx(np.full((3, 4), error))


def test_pure_epsilons_add():
    runs = [({"noise": 0.1, "bound": 5}, 2), ({"noise": 1.0, "bound": 4}, 3)]
    total = SparseVector(ParetoConfig()).total_epsilon(runs)
    assert total == pytest.approx(2 * 177.960235 + 3 * 15)
