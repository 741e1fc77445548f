"""The closed-form parts of dpm-minmax, on Gaussian classes."""

import pytest
import torch

from flowdro.privacy.mechanisms.channel import Channel
from flowdro.privacy.mechanisms.gaussian_ot import GaussianOTMap
from flowdro.privacy.mechanisms.moments import Moments, principal_axes
from flowdro.privacy.mechanisms.randomness import SEEDED


@pytest.fixture(scope="module")
def classes():
    """Three uneven classes in five dimensions, far from the origin."""
    torch.manual_seed(0)
    y = torch.arange(60_000) % 4 % 3
    shapes = torch.eye(5) + 0.2 * torch.randn(3, 5, 5)
    return 100 + torch.randn(3, 5)[y] + (shapes[y] @ torch.randn(len(y), 5, 1))[..., 0], y


def measured(x, y, count=3, axes=None):
    batches = zip(x.split(7000), y.split(7000), strict=True)
    return Moments.measure(batches, torch.eye(x.shape[1]) if axes is None else axes, count)


def test_streamed_moments_are_those_of_the_whole(classes):
    x, y = classes
    moments = measured(x, y, count=4, axes=torch.eye(5)[:, :3])
    assert moments.shares.tolist() == [0.5, 0.25, 0.25, 0]
    for k in range(3):
        own = x[y == k].double()
        assert moments.means[k] == pytest.approx(own.mean(dim=0), abs=1e-4)
        assert moments.covariances[k] == pytest.approx(own[:, :3].T.cov(correction=0), abs=1e-4)
    assert moments.means[3] == pytest.approx(x.mean(dim=0), abs=1e-3)
    across = (x - moments.means[y])[:, 3:].square().mean().item()
    assert moments.rest.item() == pytest.approx(across, rel=1e-4)


def test_the_principal_axes_find_the_few_directions_that_vary():
    torch.manual_seed(0)
    x = 5 + 0.01 * torch.randn(2000, 300)
    x[:, [7, 250]] += torch.randn(2000, 2) * torch.tensor([3, 1])
    axes = principal_axes(lambda: [(x, None)], classes=2)
    assert axes.shape == (300, 192)
    assert axes[[7, 250], [0, 1]].abs().tolist() == pytest.approx([1, 1], abs=1e-3)
    assert axes.T @ axes == pytest.approx(torch.eye(192), abs=1e-5)


def test_covariances_that_differ_only_by_chance_are_pooled():
    torch.manual_seed(0)
    moments = measured(torch.randn(900, 20), torch.arange(900) % 3)
    assert moments.shrunk() == pytest.approx(moments.pooled.expand(3, 20, 20))


def test_the_ot_map_gives_every_class_one_mean_and_covariance_at_the_cost_it_states(classes):
    x, y = classes
    ot_map, before = GaussianOTMap(size=5, axes=5, classes=3), measured(x, y)
    cost, shift = ot_map.fit(before), ot_map(x, y)
    after = measured(x + shift, y)
    assert after.means == pytest.approx(before.mean.expand(3, 5), abs=1e-3)
    # Shrinking the covariances leaves a little of their differences.
    gaps = [(moments.covariances - before.pooled).norm() for moments in (before, after)]
    assert gaps[1] < 0.05 * gaps[0]
    assert cost == pytest.approx(shift.square().sum(dim=1).mean().item(), rel=1e-3)


def test_the_channel_meets_the_gaussian_rate_distortion_bound_and_spares_no_coordinate():
    torch.manual_seed(0)
    variances, level = torch.tensor([4.0, 1.0, 0.01, 0.01]), 0.5
    x = torch.randn(200_000, 4) * variances.sqrt()
    channel = Channel(size=4, axes=2).requires_grad_(False)
    channel.fit(measured(x, torch.zeros(len(x)).long(), 1, torch.eye(4)[:, :2]), apart=0)
    channel.level.fill_(level)
    released, floor = channel(x, SEEDED), 0.1 * level * 2 / 4
    distortions = variances * (1 - (-level / variances).exp())
    assert (released - x).square().mean(dim=0) == pytest.approx(distortions + floor, rel=0.02)
    assert released.var(dim=0) == pytest.approx(variances - distortions + floor, rel=0.02)
