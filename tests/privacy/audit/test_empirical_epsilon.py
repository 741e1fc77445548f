import math

import numpy as np
import pytest
import torch
from scipy.stats import binom

from flowdro.privacy.audit.empirical_epsilon import DELTA, Audit, upper_limit
from flowdro.privacy.mechanisms.gaussian import GaussianNoise
from flowdro.privacy.mechanisms.laplace import LaplaceNoise


def true_epsilon(sigma):
    return GaussianNoise.epsilon_for(sigma, torch.ones(1), DELTA)


def audited(release, seed, count=4000):
    """The bound for the best test of a secret bit, which thresholds its release."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    val, test = (release(y, rng)[:, None] * [-1, 1] for _ in range(2))
    return Audit.choose({"best": val}, y).lower_bound(test, y)


def gaussian(sigma):
    return lambda y, rng: y + sigma * rng.standard_normal(len(y))


def test_the_formal_epsilons_are_the_known_ones():
    assert true_epsilon(1) == pytest.approx(4.377178, abs=1e-5)
    spans = torch.tensor([3.0, 4.0])
    assert GaussianNoise.epsilon_for(5, spans, DELTA) == pytest.approx(4.377178, abs=1e-5)
    assert LaplaceNoise.epsilon_for(2, spans, DELTA) == 3.5


@pytest.mark.parametrize("sigma", [0.5, 1, 4])
def test_the_bound_stays_below_the_true_epsilon_of_a_gaussian_mechanism(sigma):
    bounds = [audited(gaussian(sigma), seed) for seed in range(20)]
    assert 0 < np.median(bounds) <= max(bounds) < true_epsilon(sigma)


def test_the_bound_catches_noise_that_is_far_too_small_for_its_claim():
    claimed = true_epsilon(4)
    assert min(audited(gaussian(0.4), seed) for seed in range(20)) > 3 * claimed


def test_the_bound_is_nearly_tight_for_laplace_noise_and_seldom_wrong():
    bounds = np.array([audited(lambda y, rng: rng.laplace(y), seed) for seed in range(100)])
    assert np.median(bounds) > 0.8
    assert (bounds > 1).mean() <= 0.05


def test_a_release_that_ignores_the_secret_seldom_has_a_bound():
    bounds = [audited(lambda y, rng: rng.random(len(y)), seed) for seed in range(100)]
    assert np.count_nonzero(bounds) <= 5


def test_no_noise_gives_the_most_that_the_sample_size_can_show():
    limit = 1 - 0.025 ** (1 / 500)
    expected = math.log((1 - DELTA - limit) / limit)
    assert audited(gaussian(0), seed=0, count=1000) == pytest.approx(expected)


def test_an_upper_limit_makes_so_few_errors_just_unlikely():
    limits = upper_limit([0, 7, 50], 50, confidence=0.95)
    assert binom.cdf([0, 7], 50, limits[:2]) == pytest.approx([0.05, 0.05])
    assert limits[2] == 1
