import copy

import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn import functional as F

from flowdro.base.errors import InputError
from flowdro.datamodules.core.samples import TensorSamples
from flowdro.models.wrappers import IntegerInputs
from flowdro.privacy.dp.sgd import dpsgd
from flowdro.privacy.dp.sgd.clipping import PerSampleClipper
from flowdro.privacy.dp.sgd.ghost_clipping import ghost_clipper, is_linear_stack
from flowdro.privacy.dp.sgd.layerwise import LayerwiseClipper
from flowdro.privacy.dp.sgd.losses import as_loss
from flowdro.privacy.dp.sgd.paths import choose_clipper

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def logistic(output, y):
    return F.binary_cross_entropy_with_logits(output[:, 0], y.float(), reduction="none")


def softmax(output, y):
    return F.cross_entropy(output, y, reduction="none")


def hinge(output, y):
    return (1 - (2 * y - 1) * output[:, 0]).clamp(min=0)


def squares(output, y):
    return (output - y[:, None]).square().sum(dim=1)


def deep():
    layers = [nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 5, bias=False), nn.Tanh()]
    return nn.Sequential(nn.Sequential(*layers), nn.Linear(5, 4), nn.Sigmoid(), nn.Linear(4, 2))


def convolutional():
    layers = [nn.Conv1d(2, 4, 2), nn.GroupNorm(2, 4), nn.GELU(), nn.Flatten(), nn.Linear(8, 2)]
    return nn.Sequential(nn.Unflatten(1, (2, 3)), *layers)


def layerwise(models, loss, clip):
    like = next(models[0].parameters())
    return LayerwiseClipper(models, loss, clip, like.new_zeros(1, 6), like.new_zeros(1).long())


# The network, our loss, and the same loss written independently for Opacus.
STACKS = {
    "logistic": (lambda: nn.Linear(6, 1), "cross-entropy", logistic),
    "no bias": (lambda: nn.Linear(6, 1, bias=False), "cross-entropy", logistic),
    "svm": (lambda: nn.Linear(6, 1), "hinge", hinge),
    "softmax": (lambda: nn.Linear(6, 3), "cross-entropy", softmax),
    "deep": (deep, "cross-entropy", softmax),
    "own loss": (deep, squares, squares),
    "own scalar loss": (lambda: nn.Linear(6, 1), squares, squares),
}
CASES = [(make, *case) for case in STACKS.values() for make in (ghost_clipper, PerSampleClipper)]


def clipped_sums(clipper, x, y, present):
    encoded = clipper.encode(x.flatten(0, 1), y.flatten())
    (lot,) = clipper.steps([t.unflatten(0, (1, *y.shape)) for t in encoded], present[None])
    with torch.no_grad():
        clipper.add(*lot)
    return clipper.total


def opacus_sum(model, loss, x, y, clip=None):
    """Opacus's sum of clipped gradients, and its clipping norm: by default one that clips half."""
    private = GradSampleModule(copy.deepcopy(model), loss_reduction="sum")
    loss(private(x), y).sum().backward()
    norms = torch.cat([p.grad_sample.flatten(1) for p in private.parameters()], dim=1).norm(dim=1)
    clip = clip or norms[norms > 0].median().item()
    optimizer = DPOptimizer(
        torch.optim.SGD(private.parameters(), 0.1),
        noise_multiplier=0,
        max_grad_norm=clip,
        expected_batch_size=len(x),
    )
    optimizer.clip_and_accumulate()
    return torch.cat([p.summed_grad.flatten() for p in private.parameters()]), clip


@pytest.mark.parametrize(
    ("make", "build", "loss", "peer_loss"),
    [
        *CASES,
        *(
            (make, convolutional, "cross-entropy", softmax)
            for make in (PerSampleClipper, layerwise)
        ),
    ],
)
@pytest.mark.parametrize("device", DEVICES)
def test_clipped_gradients_match_opacus(make, build, loss, peer_loss, device):
    torch.manual_seed(0)
    models = [build().to(device) for _ in range(3)]
    x, y = 2 * torch.randn(3, 10, 6, device=device), torch.randint(2, (3, 10), device=device)
    x[0, -1] = 0
    sizes = [8, 10, 5]
    present = torch.stack([torch.arange(10) < size for size in sizes]).to(x)
    _, clip = opacus_sum(models[1], peer_loss, x[1], y[1])
    found = clipped_sums(make(models, as_loss(loss), clip), x, y, present)
    for i, size in enumerate(sizes):
        expected, _ = opacus_sum(models[i], peer_loss, x[i, :size], y[i, :size], clip)
        torch.testing.assert_close(found[i], expected, atol=1e-5, rtol=0)


class Residual(nn.Module):
    """Calls one layer twice, works in place, and has a frozen layer and a frozen weight."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, 1).requires_grad_(False)
        self.twice = nn.Conv2d(4, 4, 3, padding="same", groups=2)
        self.last = nn.Conv2d(4, 32, (2, 3), stride=2, dilation=(2, 1), padding=(0, 1))
        self.norm, self.head = nn.GroupNorm(4, 32), nn.Linear(32, 2)
        self.norm.bias.requires_grad_(False)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.twice(self.twice(x).tanh())
        return self.head(self.norm(self.last(x)).relu_().mean(dim=(2, 3)))


def tokens():
    layers = [nn.Embedding(5, 6, padding_idx=0), nn.LayerNorm(6), nn.Linear(6, 3), nn.Flatten()]
    return IntegerInputs(nn.Sequential(*layers, nn.Linear(21, 2)))


@pytest.mark.parametrize(
    ("build", "shape"), [(convolutional, (6,)), (Residual, (2, 5, 6)), (tokens, (7,))]
)
@pytest.mark.parametrize("patches", [30, 1200, 1 << 18])
def test_the_layerwise_path_matches_one_backward_pass_for_each_sample(
    build, shape, patches, monkeypatch
):
    monkeypatch.setattr("flowdro.privacy.dp.sgd.layer_gradients._PATCH_NUMBERS", patches)
    torch.manual_seed(0)
    model, x, y = build(), 5 * torch.rand(9, *shape), torch.randint(2, (9,))
    weights = [p for p in model.parameters() if p.requires_grad]
    losses = softmax(model(x), y)
    rows = (torch.autograd.grad(loss, weights, retain_graph=True) for loss in losses[:8])
    each = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows])
    clip = each.norm(dim=1).median().item()
    clipper = choose_clipper([model], TensorSamples(x, y), as_loss("cross-entropy"), clip)
    assert type(clipper) is LayerwiseClipper
    found = clipped_sums(clipper, x[None], y[None], (torch.arange(9) < 8).float()[None])[0]
    expected = (clip / each.norm(dim=1)).clamp(max=1) @ each
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def test_a_weight_that_is_also_used_outside_its_layer_takes_the_general_path():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 6)

        def forward(self, x):
            return self.layer(x).tanh() @ self.layer.weight

    data = TensorSamples(torch.randn(8, 2), torch.arange(8) % 2)
    assert type(choose_clipper([Tied()], data, as_loss("cross-entropy"), 1)) is PerSampleClipper


class Wayward(nn.Module):
    """Branches on its data, which vmap cannot follow, and remembers it in a buffer."""

    def __init__(self):
        super().__init__()
        self.linear, self.unused = nn.Linear(6, 2), nn.Linear(1, 1)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += x.detach().sum()
        return self.linear(x if x.sum() > 0 else -x) + self.seen


def test_a_model_that_vmap_cannot_follow_is_clipped_and_remembers_nothing():
    torch.manual_seed(0)
    model, x, y = Wayward(), torch.randn(1, 8, 6), torch.randint(2, (1, 8))
    clipper = PerSampleClipper([model], as_loss("cross-entropy"), 1.0)
    found = clipped_sums(clipper, x, y, torch.ones(1, 8))[0]
    flipped = x[0] * x[0].sum(dim=1, keepdim=True).sign()
    expected, _ = opacus_sum(model.linear, softmax, flipped, y[0], 1.0)
    torch.testing.assert_close(found, F.pad(expected, (0, 2)), atol=1e-5, rtol=0)
    assert model.seen == 0


@pytest.mark.parametrize("make", [ghost_clipper, PerSampleClipper, layerwise])
def test_one_record_moves_the_sum_by_at_most_clip_even_if_the_loss_mixes_samples(make):
    def mixing(output, y):
        return 100 * (output - 3 * output.mean(dim=0)).square().sum(dim=1)

    torch.manual_seed(0)
    model, x, y = deep(), torch.randn(1, 30, 6), torch.zeros(1, 30)
    x[0, -1] = 1e3
    whole, less = (
        clipped_sums(make([model], as_loss(mixing), 0.5), x[:, :n], y[:, :n], torch.ones(1, n))
        for n in (30, 29)
    )
    assert (whole - less).norm().item() == pytest.approx(0.5, abs=1e-4)


def test_only_provably_plain_stacks_take_the_fast_path():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    shared, hooked, frozen = nn.Linear(4, 4), deep(), deep()
    hooked[1].register_forward_hook(lambda module, inputs, output: 2 * output)
    frozen[1].requires_grad_(False)
    others = [Doubled(4, 4), nn.Sequential(shared, nn.ReLU(), shared), hooked, frozen]
    assert not any(is_linear_stack(model, 1) for model in [*others, convolutional()])
    assert not is_linear_stack(deep(), 2)
    assert is_linear_stack(deep(), 1)
    assert is_linear_stack(nn.Sequential(nn.Flatten(), deep()), 3)


@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm1d(4),
        nn.InstanceNorm1d(4, track_running_stats=True),
        nn.Embedding(4, 4, max_norm=1),
    ],
)
def test_layers_that_leak_are_refused_by_name(layer):
    model = nn.ModuleDict({"body": nn.Sequential(nn.Linear(4, 4), layer)})
    with pytest.raises(InputError, match=rf"'body.1' \({type(layer).__name__}\)"):
        dpsgd.check(model, 1.0, 0.1, "sgd")
