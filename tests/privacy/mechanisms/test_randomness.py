import pytest
import torch
from scipy.stats import kstest

from flowdro.privacy.mechanisms.randomness import SEEDED, SecretRandomness

CPU = torch.device("cpu")


@pytest.mark.parametrize("source", [SEEDED, SecretRandomness()], ids=["seeded", "secret"])
@pytest.mark.parametrize(("draw", "law"), [("normal", "norm"), ("laplace", "laplace")])
def test_noise_has_its_law(source, draw, law):
    values = getattr(source, draw)((500, 400), CPU)
    # By the DKW inequality this fails by chance with probability 2·exp(−40).
    assert kstest(values.flatten(), law).statistic < 0.01


def test_secret_noise_neither_reads_nor_moves_the_seeded_generator():
    draws = []
    for _ in range(2):
        state = torch.manual_seed(0).get_state()
        draws.append((SecretRandomness().normal([50], CPU), SecretRandomness().order(50)))
        assert torch.equal(torch.get_rng_state(), state)
    assert not any(map(torch.equal, *draws))
    assert sorted(draws[0][1].tolist()) == [*range(50)]
