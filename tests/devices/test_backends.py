"""What cuDNN and Apple's MPS do otherwise than the CPU."""

import pytest
import torch
from torch import nn

import flowdro
from flowdro import FlowConfig, RobustConfig
from flowdro.datamodules.core.samples import TensorSamples
from flowdro.privacy.audit.panel import mapped
from flowdro.privacy.dp.metrics import outputs

STEPS = {"steps": 2, "batch_size": 8, "width": 4}


class Recurrent(nn.Module):
    """Reads a digit row by row."""

    def __init__(self, kind):
        super().__init__()
        self.rows, self.last = kind(8, 6, 2, batch_first=True, dropout=0.5), nn.Linear(6, 10)

    def forward(self, x):
        return self.last(self.rows(x[:, 0])[0][:, -1])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_model_is_attacked_and_defended(gpu, few, kind):
    def ascent(model, x, y, radius):
        nn.functional.cross_entropy(model(x.requires_grad_()), y).backward()
        return x + radius / 8 * x.grad.sign()

    torch.manual_seed(0)
    model, data = Recurrent(kind), tuple(part[:16] for part in few)
    worst = flowdro.worst_case(model, data, radius=0.5, flow=FlowConfig(**STEPS, solver="euler"))
    table = flowdro.evaluate(model, data, worst, methods=["pgd-l2", ascent], steps=2)
    risk = table.set_index("method")["risk"]
    assert min(risk["pgd-l2"], risk["ascent"]) > risk["clean"]
    trained = flowdro.robust_fit(model, data, radius=0.5, robust=RobustConfig(**STEPS))
    assert not torch.equal(trained.rows.weight_ih_l0, model.rows.weight_ih_l0)
    assert torch.backends.cudnn.enabled


@pytest.fixture
def borderline():
    """Class 1 leads by 2⁻¹², which TF32 rounds away. A tie counts as class 0."""
    model = nn.Sequential(nn.Conv2d(16, 16, 1, bias=False), nn.Flatten())
    nn.init.dirac_(model[0].weight)
    x = torch.zeros(64, 16, 1, 1)
    x[:, 0], x[:, 1] = 1, 1 + 2**-12
    return model, (x, torch.ones(64, dtype=torch.long))


def test_attacks_are_measured_in_float32(gpu, borderline):
    table = flowdro.evaluate(*borderline, radius=0.1, methods=[])
    assert table.set_index("method").loc["clean", "accuracy"] == 1
    assert torch.backends.cudnn.allow_tf32


def test_private_models_and_adversaries_are_measured_in_float32(gpu, borderline):
    model, data = borderline[0].to(gpu), TensorSamples(*borderline[1])
    assert torch.equal(outputs(model, data)[0], data.x.flatten(1))
    assert torch.equal(mapped(data, lambda x, y: model(x), gpu).x, data.x.flatten(1))


@pytest.mark.parametrize("adjoint", [False, True])
def test_an_adaptive_solver_needs_no_float64(gpu, digits_model, few, adjoint):
    flow = FlowConfig(**STEPS, solver="adaptive_heun", adjoint=adjoint)
    x, y = (part[:16] for part in few)
    worst = flowdro.worst_case(digits_model, (x, y), penalty=0.5, bounds=(0, 1), flow=flow)
    assert not torch.equal(worst(x, y), x)


def test_large_images_of_any_size_are_pooled(gpu):
    x, y = torch.rand(8, 1, 36, 50), torch.arange(8) % 2
    model = nn.Sequential(nn.Flatten(), nn.Linear(36 * 50, 2))
    flow = FlowConfig(**STEPS, solver="euler", field="unet")
    assert not torch.equal(flowdro.worst_case(model, (x, y), radius=1, flow=flow)(x, y), x)
