from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from flowdro.base.errors import InputError
from flowdro.datamodules.core.schema import Column, Schema
from flowdro.models.wrappers import Encoded, Normalized, TensorOutput

LOGITS, FEATURES, X = torch.rand(5, 3), torch.rand(5, 8), torch.zeros(5, 2)
TABLE = Schema("table", (2,), columns=[Column("age"), Column("city", categories=["a", "b", ""])])


class Returns(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, x):
        return self.output


def test_each_channel_has_its_own_mean_and_std():
    output = Normalized(nn.Identity(), [0.0, 0.5], [1.0, 0.25])(torch.ones(1, 2, 2, 2))
    assert output.flatten().tolist() == [1] * 4 + [2] * 4


def test_three_means_are_not_broadcast_over_a_grey_image():
    with pytest.raises(InputError, match="channels number 1"):
        Normalized(nn.Identity(), [0.5] * 3, [1.0])(torch.ones(1, 1, 3, 3))


@pytest.mark.parametrize("std", [0.0, -1.0, float("nan")])
def test_std_must_be_positive(std):
    with pytest.raises(InputError, match="std above 0"):
        Normalized(nn.Identity(), [0.0], [std])


@pytest.mark.parametrize(
    "output",
    [
        LOGITS,
        [LOGITS],
        (LOGITS, FEATURES),
        (torch.tensor(0.3), LOGITS, None),
        (LOGITS.argmax(1), LOGITS),
        {"features": FEATURES, "logits": LOGITS},
        {"scores": LOGITS, "maps": torch.rand(5, 2, 2)},
        namedtuple("Output", "aux logits")(LOGITS + 1, LOGITS),
        SimpleNamespace(loss=None, logits=LOGITS),
    ],
)
def test_logits_are_found_in_any_usual_output(output):
    assert TensorOutput(Returns(output))(X) is LOGITS


def test_number_of_classes_settles_a_tuple():
    assert TensorOutput(Returns((FEATURES, LOGITS)), classes=["a", "b", "c"])(X) is LOGITS


@pytest.mark.parametrize("output", [(FEATURES, LOGITS), {"a": LOGITS, "b": LOGITS}, None, ()])
def test_ambiguous_output_is_refused(output):
    with pytest.raises(InputError, match="cannot tell which"):
        TensorOutput(Returns(output))(X)


def test_encoding_gets_raw_numbers_and_strings_and_passes_the_gradient():
    def encode(columns):
        is_b = torch.tensor([city == "b" for city in columns["city"]])
        return torch.stack([columns["age"].div_(10), is_b], dim=1)

    x = torch.tensor([[30.0, 1.0], [50.0, 2.0]], requires_grad=True)
    output = Encoded(nn.Identity(), encode, TABLE)(x)
    output.sum().backward()
    assert output.tolist() == [[3, 1], [5, 0]]
    assert x[:, 0].tolist() == [30, 50]
    torch.testing.assert_close(x.grad, torch.tensor([[0.1, 0.0], [0.1, 0.0]]))


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        (lambda columns: torch.tensor(columns["age"].tolist()), "cuts the gradient"),
        (lambda columns: columns["Age"], r"KeyError.*\['age', 'city'\]"),
        (lambda columns: columns["city"], "must return a tensor"),
    ],
)
def test_faulty_encoding_is_named(encode, message):
    with pytest.raises(InputError, match=message):
        Encoded(nn.Identity(), encode, TABLE)(X.clone().requires_grad_())
