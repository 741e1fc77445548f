"""Clipped gradients of a stack of linear layers, with no per-sample gradients.

A linear layer's gradient for one sample is the outer product of its output gradient δ and its
input a, so its norm is ‖δ‖·‖a‖, and the clipped sum over a lot is one matrix product. All
replications go through the same batched products. Small lots cost little more than the calls to
torch, so the passes are written out and autograd is left out.

References:
    Goodfellow (2015), Efficient Per-Example Gradient Computations.

Example:
    >>> from flowdro.privacy.dp.sgd.losses import as_loss
    >>> clipper = GhostClipper([nn.Linear(2, 3)], as_loss("cross-entropy"), clip=1e-3)
    >>> x, target, reach = clipper.encode(torch.ones(1, 2), torch.tensor([0]))
    >>> clipper.add(x[None], target[None], reach[None], torch.ones(1, 1))
    >>> round(clipper.total.norm().item(), 6)
    0.001
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowdro.privacy.dp.sampled_gaussian import check_counts
from flowdro.privacy.dp.sgd.clipping import Clipper
from flowdro.privacy.dp.sgd.losses import ClippedLoss, MarginLoss
from flowdro.privacy.dp.sgd.margin import MarginClipper

# Linear models of Adult and of MNIST have fewer, and DPareto's MLPs ten times as many.
_FEW_WEIGHTS = 10_000


class _Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # of the gradient and the activation's output


_ACTIVATIONS: dict[type[nn.Module], _Activation] = {
    nn.ReLU: _Activation(torch.relu_, lambda delta, a: delta.mul_(a.sign())),
    nn.Tanh: _Activation(torch.tanh_, lambda delta, a: delta.mul_(1 - a.square())),
    nn.Sigmoid: _Activation(torch.sigmoid_, lambda delta, a: delta.mul_(a - a.square())),
}


class _Affine:
    """Views of one layer in a flat buffer: weight (replications, out, in), bias (…, 1, out)."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.transposed = weight, weight.mT
        self.bias = None if bias is None else bias[:, None]

    def __call__(self, a: Tensor) -> Tensor:
        if self.bias is None:
            return torch.bmm(a, self.transposed)
        return torch.baddbmm(self.bias, a, self.transposed)

    def reach(self, a: Tensor) -> Tensor:
        """‖gradient‖² / ‖δ‖² of each sample, shape (..., 1). A bias has the input 1."""
        return _squared_norm(a).add_(self.bias is not None)

    def add_gradient(self, delta: Tensor, a: Tensor) -> None:
        self.weight.baddbmm_(delta.mT, a)
        if self.bias is not None:
            self.bias.add_(delta.sum(dim=1, keepdim=True))


class GhostClipper(Clipper):
    """The fast path, for any model that `is_linear_stack`."""

    def __init__(self, models: Sequence[nn.Module], loss: ClippedLoss, clip: float) -> None:
        super().__init__(models, loss, clip)
        stack = _without_flatten(_leaves(models[0]))
        self.activations = [_ACTIVATIONS[type(layer)] for layer in stack[1::2]]
        self.layers, self.sums = (self._affines(f, stack[::2]) for f in (self.weights, self.total))

    def _affines(self, flat: Tensor, linears: list[nn.Module]) -> list[_Affine]:
        parts = iter(self.views(flat).values())
        return [_Affine(next(parts), None if f.bias is None else next(parts)) for f in linears]

    def encode(self, x: Tensor, y: Tensor) -> Sequence[Tensor]:
        x = x.flatten(1)
        target = self.loss.target(y, self.layers[-1].weight.shape[1], x.dtype)
        # The reach of a sample that is not finite stays so, which `add` makes a scale of 0.
        return x.nan_to_num(0, 0, 0), target, self.layers[0].reach(x)

    def add(self, *lot: Tensor) -> None:
        x, target, reach, present = lot
        inputs = [x]
        for layer, activation in zip(self.layers[:-1], self.activations, strict=True):
            inputs.append(activation.forward(layer(inputs[-1])))
        deltas = [self.loss.gradient(self.layers[-1](inputs[-1]), target)]
        squared_norm = torch.zeros_like(reach)
        for i in range(len(self.layers) - 1, 0, -1):
            layer, a, delta = self.layers[i], inputs[i], deltas[0]
            squared_norm.addcmul_(_squared_norm(delta), layer.reach(a))
            deltas.insert(0, self.activations[i - 1].backward(torch.bmm(delta, layer.weight), a))
        squared_norm.addcmul_(_squared_norm(deltas[0]), reach)
        scale = squared_norm.rsqrt_().mul_(self.clip).clamp_(max=1).nan_to_num_(0)
        scale *= present[..., None]
        for a in inputs[1:]:
            a.nan_to_num_(0, 0, 0)
        for total, delta, a in zip(self.sums, deltas, inputs, strict=True):
            total.add_gradient(delta.mul_(scale).nan_to_num_(0, 0, 0), a)


def linear_stack(features: int, classes: int, hidden: int | Sequence[int] = ()) -> nn.Sequential:
    """A ReLU network with `hidden` widths, or with none a linear model that starts at zero.

    Two classes share one output, and a quantity, with no classes, has one too.
    """
    inner = [hidden] if isinstance(hidden, int) else list(hidden)
    for width in inner:
        check_counts(hidden=width)
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise([features, *inner, classes if classes > 2 else 1]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    network = nn.Sequential(*layers[:-1])
    if not inner:
        for parameter in network.parameters():
            nn.init.zeros_(parameter)
    return network


def is_linear_stack(model: nn.Module, sample_dims: int) -> bool:
    """Whether `model` is provably Linear, activation, …, Linear on samples with so many axes.

    Subclasses, hooks, and frozen or shared weights could all change the gradient, and rule it out.
    """
    leaves = _leaves(model)
    stack = _without_flatten(leaves)
    own = [p for layer in stack for p in layer.parameters()]
    return (
        (sample_dims == 1 or len(stack) < len(leaves))
        and len(stack) % 2 == 1
        and all(type(layer) is nn.Linear for layer in stack[::2])
        and all(type(layer) in _ACTIVATIONS for layer in stack[1::2])
        and len(own) == len(list(model.parameters()))
        and all(p.requires_grad for p in own)
        and not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
        and not any("forward" in vars(m) for m in model.modules())
    )


def is_fastest_on_cpu(model: nn.Module, sample_dims: int) -> bool:
    """Whether a step is so little arithmetic that a GPU would spend longer launching it."""
    size = sum(parameter.numel() for parameter in model.parameters())
    return size <= _FEW_WEIGHTS and is_linear_stack(model, sample_dims)


def ghost_clipper(models: Sequence[nn.Module], loss: ClippedLoss, clip: float) -> Clipper:
    """The fastest clipper for these linear stacks."""
    stack = _without_flatten(_leaves(models[0]))
    if len(stack) == 1 and isinstance(loss, MarginLoss) and MarginClipper.suits(stack[0]):
        return MarginClipper(models, loss, clip)
    return GhostClipper(models, loss, clip)


def _leaves(model: nn.Module) -> list[nn.Module]:
    if type(model) is nn.Sequential:
        return [leaf for layer in model for leaf in _leaves(layer)]
    return [] if type(model) is nn.Identity else [model]


def _without_flatten(leaves: list[nn.Module]) -> list[nn.Module]:
    first = leaves[0] if leaves else None
    flattens = type(first) is nn.Flatten and (first.start_dim, first.end_dim) == (1, -1)
    return leaves[1:] if flattens else leaves


def _squared_norm(a: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a, dim=-1, keepdim=True).square_()
