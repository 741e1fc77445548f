from pathlib import Path

import pytest
import torch
from torch import nn

import flowdro
from flowdro.base.errors import InputError
from flowdro.models.loading.user import load_model, load_trained_model

SOURCE = """
from lightning.pytorch import LightningModule
from torch import nn

class Lit(LightningModule):
    def __init__(self, width):
        super().__init__()
        self.net = nn.Linear(width, 2)

class Tuned(LightningModule):
    def __init__(self, width=3, activation="ReLU", folder=None):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(width, 2), getattr(nn, activation)())

def untuned():
    return Tuned()

def build(width):
    return nn.Linear(width, 2)

ready = build(3)
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    return tmp_path / "net.py"


@pytest.mark.parametrize(
    ("spec", "args"),
    [
        ("torch.nn:Linear", {"in_features": 3, "out_features": 2}),
        ("{}:Lit", {"width": 3}),
        ("{}:build", {"width": 3}),
        ("{}:ready", {}),
    ],
)
def test_class_factory_or_instance_gets_the_weights(source, tmp_path, spec, args):
    torch.save((saved := nn.Linear(3, 2)).state_dict(), tmp_path / "net.pt")
    model = load_model(spec.format(source), args, tmp_path / "net.pt")
    torch.testing.assert_close(list(model.parameters()), list(saved.parameters()))


@pytest.mark.parametrize(
    ("spec", "args", "message"),
    [
        ("torch.nn:Linear", {}, "--model_args"),
        ("collections:OrderedDict", {}, "Return a torch.nn.Module"),
        ("{}:ready", {"width": 3}, "takes no --model_args"),
        ("{}:biuld", {}, "Did you mean 'build'"),
    ],
)
def test_spec_must_give_a_model(source, spec, args, message):
    with pytest.raises(InputError, match=message):
        load_model(spec.format(source), args, None)


def checkpoint(**saved):
    state = nn.ModuleDict({"net": nn.Sequential(nn.Linear(3, 2))}).state_dict()
    torch.save({"state_dict": state, "hparams_name": "kwargs", "hyper_parameters": saved}, "a.ckpt")
    return Path("a.ckpt")


def test_a_checkpoint_is_built_with_its_hyperparameters_under_the_users(source):
    path = checkpoint(width=9, activation="Tanh", folder=Path("data"), _instantiator="cli")
    model = load_trained_model(f"{source}:Tuned", {"width": 3}, path)
    assert model.hparams == {"width": 3, "activation": "Tanh", "folder": Path("data")}


@pytest.mark.parametrize(
    ("name", "activation", "message"),
    [
        ("Tuned", nn.Tanh, "saved the hyperparameter 'activation' as an object"),
        ("Tuned", [nn.Tanh()], "saved the hyperparameter 'activation' as an object"),
        ("untuned", "Tanh", "was trained with activation='Tanh'"),
    ],
)
def test_hyperparameters_that_cannot_be_honoured_are_refused(source, name, activation, message):
    with pytest.raises(InputError, match=message):
        load_trained_model(f"{source}:{name}", {}, checkpoint(activation=activation))


def test_private_training_refuses_a_checkpoint_of_a_network_that_was_built_otherwise(source):
    x, y = torch.rand(40, 3), torch.arange(40) % 2
    keys = {"model": f"{source}:Tuned", "weights": checkpoint(activation="Tanh")}
    with pytest.raises(InputError, match="was trained with activation='Tanh'"):
        flowdro.tune((x, y), epsilon=3, loader={"classes": [0, 1]}, **keys)
