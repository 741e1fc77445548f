import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowdro import FlowConfig, InputError
from flowdro.flows.base import LabelEmbedding
from flowdro.flows.flow import Flow
from flowdro.models.autoencoders import CODECS
from flowdro.problem.domain import Domain
from flowdro.problem.space import InputSpace, LatentSpace


def build(field, encoder, shape=(1, 8, 8), objective="risk", **domain):
    torch.manual_seed(0)
    space = InputSpace(shape)
    if encoder:
        codec = CODECS[encoder](shape, 2, 4)
        space = LatentSpace(codec.shape, codec.encoder, codec.decoder, plain=False)
    config = FlowConfig(field=field, width=4, blocks=2, substeps=2)
    flow = Flow(config, Domain(shape, **domain), space, LabelEmbedding(3, classes=True), objective)
    return flow.requires_grad_(False), torch.rand(6, *shape), torch.arange(6) % 3


def shaken(flow):
    for parameter in flow.blocks.parameters():
        parameter.normal_(std=0.05)
    return flow


every_flow = pytest.mark.parametrize(
    ("field", "encoder"),
    [("mlp", None), ("conv", None), ("unet", None), ("mlp", "ae"), ("conv", "vae")],
)


@every_flow
def test_an_untrained_flow_is_the_identity(field, encoder):
    flow, x, y = build(field, encoder)
    assert torch.equal(flow(x, y), x)


@every_flow
def test_bounds_and_frozen_coordinates_hold_along_the_way(field, encoder):
    frozen = torch.arange(8) < 3
    flow, x, y = build(field, encoder, lower=0, upper=1, frozen=frozen)
    path = shaken(flow).trajectory(x, y)
    assert len(path) == 1 + 2 * 2
    assert torch.equal(path[0], x)
    assert torch.equal(path[-1], flow(x, y))
    assert 0 <= path.min() < path.max() <= 1
    assert torch.equal(path[-1][..., frozen], x[..., frozen])
    assert not torch.equal(path[-1], x)


@every_flow
@pytest.mark.parametrize("objective", ["risk", "error"])
def test_a_sample_moves_alone_as_in_a_batch(field, encoder, objective):
    flow, x, y = build(field, encoder, objective=objective)
    shaken(flow)
    torch.testing.assert_close(flow(x[2:3], y[2:3]), flow(x, y)[2:3], atol=1e-4, rtol=1e-4)


@given(field=st.sampled_from(["conv", "unet"]), height=st.integers(1, 50), width=st.integers(1, 9))
def test_the_convolutional_fields_fit_any_image(field, height, width):
    flow, x, y = build(field, None, shape=(2, height, width))
    assert (shaken(flow)(x, y) != x).any()


def test_the_convolutional_field_refuses_vectors():
    with pytest.raises(InputError, match="Use the field 'mlp'"):
        build("conv", None, shape=(5,))


def test_a_clamped_coordinate_gets_only_a_gradient_that_leads_back_inside():
    shift = torch.tensor([[-1.0, -1.0, 0.1, 1.0, 1.0]], requires_grad=True)
    moved = Domain([5], lower=0, upper=1).move(torch.full((1, 5), 0.5), shift)
    moved.backward(torch.tensor([[-2.0, 2.0, 3.0, -2.0, 2.0]]))
    assert shift.grad.tolist() == [[-2, 0, 3, 0, 2]]


def test_distance_is_counted_in_standard_units():
    domain = Domain([2], center=torch.tensor([5.0, 0.0]), scale=torch.tensor([1000.0, 0.5]))
    x = torch.zeros(1, 2)
    moved = domain.move(x, torch.tensor([[3.0, 4.0]]))
    assert moved.tolist() == [[3000, 2]]
    assert domain.cost(x, moved).item() == 25
