import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowdro import FlowConfig, InputError
from flowdro.models.autoencoders import CODECS
from flowdro.transport.domain import Domain
from flowdro.transport.flow import Flow, Labels
from flowdro.transport.spaces import LatentSpace, Space


def build(field, encoder, shape=(1, 8, 8), **domain):
    torch.manual_seed(0)
    space = Space(shape)
    if encoder:
        codec = CODECS[encoder](shape, 2, 4)
        space = LatentSpace(codec.shape, codec.encoder, codec.decoder, plain=False)
    config = FlowConfig(field=field, width=4, blocks=2, substeps=2)
    flow = Flow(config, Domain(shape, **domain), space, Labels(3, classes=True))
    return flow.requires_grad_(False), torch.rand(6, *shape), torch.arange(6) % 3


def shaken(flow):
    for parameter in flow.blocks.parameters():
        parameter.normal_(std=0.3)
    return flow


every_flow = pytest.mark.parametrize(
    ("field", "encoder"), [("mlp", None), ("conv", None), ("mlp", "ae"), ("conv", "vae")]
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
def test_a_sample_moves_alone_as_in_a_batch(field, encoder):
    flow, x, y = build(field, encoder)
    shaken(flow)
    torch.testing.assert_close(flow(x[2:3], y[2:3]), flow(x, y)[2:3], atol=1e-4, rtol=1e-4)


@given(height=st.integers(1, 9), width=st.integers(1, 9))
def test_the_convolutional_field_fits_any_image(height, width):
    flow, x, y = build("conv", None, shape=(2, height, width))
    assert (shaken(flow)(x, y) != x).all()


def test_the_convolutional_field_refuses_vectors():
    with pytest.raises(InputError, match="Use the field 'mlp'"):
        build("conv", None, shape=(5,))


def test_distance_is_counted_in_standard_units():
    domain = Domain([2], center=torch.tensor([5.0, 0.0]), scale=torch.tensor([1000.0, 0.5]))
    x = torch.zeros(1, 2)
    moved = domain.move(x, torch.tensor([[3.0, 4.0]]))
    assert moved.tolist() == [[3000, 2]]
    assert domain.cost(x, moved).item() == 25
