import numpy as np
import pytest
import torch
from scipy import stats

from flowdro.privacy.dp import noise


def test_the_floats_that_can_come_out_do_not_depend_on_the_true_value():
    rng = np.random.default_rng(0)
    for value in (0, 1e-30, -1e-30, 0.1, np.pi):
        found = noise.noised(np.full(20_000, value), 3.0, rng)
        assert (found * 2**9 % 1 == 0).all()
        assert not np.signbit(found[found == 0]).any()
        assert stats.kstest((found - value) / 3, "norm").pvalue > 1e-3


def test_only_a_secret_generator_gives_secret_noise_and_no_two_are_alike():
    cpu, totals = torch.device("cpu"), torch.ones(2, 3, 20_000)
    assert type(noise.noise_from(np.random.default_rng(), 2, cpu)) is noise.SeededNoise
    for total in totals:
        secret = noise.noise_from(noise.secret_generator(), 2, cpu)
        assert type(secret) is noise.SecretNoise
        secret.add_to(total)
    # Each margin is over six standard errors.
    assert (totals.mean().item(), totals.std().item()) == pytest.approx((1, 2), abs=0.04)
    assert abs(torch.corrcoef(totals.flatten(1))[0, 1]) < 0.03
