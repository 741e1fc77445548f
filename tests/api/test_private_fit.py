import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from flowdro.api.accounting import epsilon
from flowdro.api.private import private_fit
from flowdro.base.errors import InputError

X = torch.randn(2000, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] + X[:, 1] > 0).long()
RUN = {"delta": 1e-5, "epochs": 2, "lot_size": 100, "sampling": "fixed"}


def test_the_copy_learns_within_its_budget_and_the_original_is_untouched():
    model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.1), nn.GELU(), nn.Linear(16, 2))
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    private = private_fit(model, (X, Y), epsilon=4.0, learning_rate=0.5, **RUN)
    assert (private(X).argmax(dim=1) == Y).float().mean() > 0.8
    noise = private.privacy.noise_multiplier
    assert 3.97 < private.privacy.epsilon == epsilon(n=2000, noise_multiplier=noise, **RUN) <= 4
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert torch.equal(state, torch.get_rng_state())


def test_no_seed_reproduces_the_noise():
    model, weights = nn.Linear(4, 1), []
    for _ in range(2):
        torch.manual_seed(0)
        weights.append(private_fit(model, (X, Y), noise_multiplier=1, **RUN).model.weight)
    assert not torch.equal(*weights)


def test_a_loss_of_ones_own_fits_a_regression():
    options = {"noise_multiplier": 0.5, "loss": lambda out, y: (out[:, 0] - y).square(), "clip": 3}
    private = private_fit(nn.Linear(4, 1), (X, X[:, 2].clone()), **options, **RUN)
    assert private.model.weight[0].tolist() == pytest.approx([0, 0, 1, 0], abs=0.08)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2))}, "'1' .BatchNorm1d"),
        ({"model": nn.Sequential(nn.Linear(4, 2), nn.Softmax(1))}, "probabilities"),
        ({"model": nn.Linear(5, 2)}, r"fails on samples of shape \(4,\)"),
        ({"data": (X, Y + 1)}, "labels run from 1 to 2"),
        ({"loss": F.cross_entropy}, "one value for each sample"),
        ({"loss": "hinge"}, "one output"),
        ({"epsilon": 1.0}, "either epsilon or noise_multiplier"),
        ({"lot_size": 2001}, "only 2000 records"),
        ({"data": DataLoader(TensorDataset(X, Y), sampler=[0, 1, 1])}, "more than once"),
        ({"clip": 0}, "clip is 0"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"model": nn.Linear(4, 2), "data": (X, Y), "noise_multiplier": 1.0} | RUN
    with pytest.raises(InputError, match=message):
        private_fit(**arguments | change)
