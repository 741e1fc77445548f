import pytest
from dp_accounting import get_epsilon_gaussian
from dp_accounting.pld.privacy_loss_distribution import from_mixture_gaussian_mechanism
from scipy.stats import binom

from flowdro.privacy.dp import composition
from flowdro.privacy.dp.composition import Noised
from flowdro.privacy.dp.group_losses import group_step

DELTA, GRID = 1e-5, 1e-3


def test_gaussian_mechanisms_have_their_closed_forms():
    """1/σ² adds, and k units or a replaced one move a sum k times or twice as far."""
    both = [Noised("a", 1, 10, 3), Noised("b", 1, 10, 1)]
    found = [
        composition.epsilon_of(both, DELTA, GRID),
        composition.replacement_epsilon(both, DELTA, GRID),
        composition.group_epsilon(both, [], DELTA, GRID, 5),
    ]
    assert found == pytest.approx([get_epsilon_gaussian(s, DELTA) for s in (5, 2.5, 1)], rel=2e-3)


@pytest.mark.parametrize("held_out_noise", [5, 10, 20])
def test_a_groups_bound_holds_however_it_is_divided(held_out_noise):
    sides = [Noised("a", 1, 10, 1)], [Noised("b", 1, held_out_noise, 1)]
    sigmas = [((j / 10) ** 2 + ((5 - j) / held_out_noise) ** 2) ** -0.5 for j in range(6)]
    worst = get_epsilon_gaussian(min(sigmas), DELTA)
    assert worst <= composition.group_epsilon(*sides, DELTA, GRID, 5) < 1.15 * worst


def test_many_small_lots_cost_a_pair_what_one_gaussian_would():
    """By the central limit theorem they are a Gaussian mechanism of σ = noise / (rate·√steps)."""
    found = composition.group_epsilon([Noised("a", 0.05, 10, 10_000)], [], DELTA, 1e-4, 2)
    assert found == pytest.approx(get_epsilon_gaussian(2 / 2, DELTA), rel=0.02)


@pytest.mark.parametrize(
    ("noise", "rate", "size", "grid"), [(4, 0.03, 2, 0.005), (1, 0.03, 10, 0.5), (2, 0.9, 5, 0.1)]
)
def test_a_groups_losses_are_those_of_dp_accounting(noise, rate, size, grid):
    members = [*range(size + 1)]
    chances = binom.pmf(members, size, rate).tolist()
    peer = from_mixture_gaussian_mechanism(
        noise, members, chances, value_discretization_interval=grid
    )
    for steps in (1, 30):
        ours, theirs = (d.self_compose(steps) for d in (group_step(noise, rate, size, grid), peer))
        expected = theirs.get_epsilon_for_delta(DELTA)
        assert ours.get_epsilon_for_delta(DELTA) == pytest.approx(expected, rel=1e-4)
