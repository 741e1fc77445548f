"""Models as people have them train to the same weights as plain SGD does, or are refused."""

import copy
import threading

import pytest
import torch
from opacus import GradSampleModule
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from flowdro import InputError, private_fit
from flowdro.models.copying import copied
from flowdro.models.modes import start_training

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
STEPS, RATE = 3, 0.5


def fit(model, data=(X, Y), **changes):
    """Whole lots, with next to no clipping or noise."""
    run = {"epochs": STEPS, "lot_size": 16, "sampling": "fixed", "learning_rate": RATE}
    return private_fit(model, data, noise_multiplier=1e-9, clip=1e3, delta=0.01, **run | changes)


def plain(model, x=X):
    model = copied(model)
    start_training(model)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        F.cross_entropy(model(x), Y).backward()
        optimizer.step()
    return model.eval()


def mlp(first=lambda layer: layer):
    return nn.Sequential(first(nn.Linear(4, 5)), nn.Tanh(), nn.Linear(5, 2))


class Squeezing(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Conv1d(1, 3, 4), nn.Linear(3, 2)
        self.lock = threading.Lock()

    def forward(self, x):
        self.last_input = x
        return self.head(self.body(x[:, None]).squeeze())


def frozen_backbone():
    backbone = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5)).requires_grad_(False)
    return nn.Sequential(backbone, nn.Linear(5, 2))


MODELS = {
    "squeezing": Squeezing,
    "frozen batch norm": frozen_backbone,
    "weight norm by a hook": lambda: mlp(nn.utils.weight_norm),
    "weight norm": lambda: mlp(parametrizations.weight_norm),
    "pruned": lambda: mlp(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)),
    "orthogonal": lambda: mlp(parametrizations.orthogonal),
}


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_it_takes_the_steps_of_plain_sgd(build):
    torch.manual_seed(0)
    trained, expected = fit(model := build()).model, plain(model)
    assert not hasattr(trained, "last_input")
    torch.testing.assert_close(trained.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    torch.testing.assert_close(trained(X), expected(X), atol=1e-4, rtol=0)


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, parametrizations.spectral_norm])
def test_spectral_norm_goes_on_following_its_weight(norm):
    torch.manual_seed(0)
    layer = fit(mlp(norm), epochs=25).model[0]
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("wrap", [GradSampleModule, nn.DataParallel, torch.compile, None])
def test_a_model_that_another_library_has_wrapped_or_hooked(wrap):
    torch.manual_seed(0)
    expected = plain(model := mlp())
    wrapped = (wrap or GradSampleModule)(model)
    trained = fit(wrapped if wrap else model).model
    for found, right in zip(trained.parameters(), expected.parameters(), strict=True):
        torch.testing.assert_close(found, right, atol=1e-4, rtol=0)
        assert getattr(found, "grad_sample", None) is None


def test_lazy_layers_float_labels_and_half_precision():
    lazy = fit(nn.Sequential(nn.LazyLinear(2)), (X, Y.float()), epochs=30).model
    assert (lazy(X).argmax(dim=1) == Y).float().mean() > 0.9
    exact = nn.Linear(4, 2)
    nn.init.ones_(exact.weight)
    half = fit(copy.deepcopy(exact).bfloat16(), epochs=50, learning_rate=2e-3).model
    assert half.weight.dtype == torch.bfloat16
    whole = fit(exact, epochs=50, learning_rate=2e-3).model.weight
    torch.testing.assert_close(half.weight.float(), whole, atol=0.006, rtol=0)


def test_token_ids_into_a_sparse_embedding():
    ids = (X > 0).long() + torch.arange(4)
    model = nn.Sequential(nn.Embedding(5, 3, sparse=True), nn.Flatten(), nn.Linear(12, 2))
    trained = fit(model, (ids, Y)).model
    torch.testing.assert_close(trained(ids), plain(model, ids)(ids), atol=1e-4, rtol=0)


def test_what_cannot_be_made_right_is_refused_by_name():
    mixing = mlp()
    mixing[1].register_forward_hook(lambda layer, given, output: output - output.mean(dim=0))
    with pytest.raises(InputError, match=r"gradients of '2\.\w+' do not sum.*mixes the samples"):
        fit(mixing)
    closure = mlp()
    closure.gain = nn.Parameter(torch.ones(()))
    closure[1].register_forward_hook(lambda layer, given, output: output * closure.gain)
    with pytest.raises(InputError, match="takes 'gain' from outside"):
        fit(closure)
