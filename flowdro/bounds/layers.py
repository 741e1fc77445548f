"""A torch model as a stack of matrices, poolings and activations, if it provably is one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowdro.base.errors import UnreadableError
from flowdro.bounds.known_layers import ACTIVATIONS, known_layers
from flowdro.models.copying import copied
from flowdro.models.inputs import TableInputs
from flowdro.problem.losses import class_logits
from flowdro.problem.model import TargetModel, TorchModel

_MOST_ENTRIES = 1 << 23


@dataclass
class Layer:
    """activation(max over each of the `windows` of (matrix·h + bias)), on flat vectors.

    Attributes:
        windows: Indices of shape (outputs, size), if it pools.
    """

    matrix: Tensor
    bias: Tensor
    windows: Tensor | None = None
    activation: nn.Module | None = None


class LayerStack:
    """The `layers` in float64, and how a move δ in standard units reaches the first of them.

    A category that may change is relaxed to its one-hot code, which may move by √2 for its cost.
    That only adds moves, as does leaving out a rule for whole numbers, so every bound still holds.

    Attributes:
        scale: The change of each input of the first layer for a move of 1.
    """

    def __init__(self, target: TargetModel) -> None:
        if not isinstance(target, TorchModel):
            raise UnreadableError
        self.target, self.domain = target, copied(target.domain).cpu()
        leaves = known_layers(target.model, self.domain.shape)
        self.model = copied(nn.Sequential(*leaves)).cpu().double()
        self.encoder = self.model[0] if leaves and type(leaves[0]) is TableInputs else nn.Identity()
        shape = self.domain.shape
        self.scale = (self.domain.scale * ~self.domain.frozen).double().flatten()
        may_switch, codes = self.domain.switch_cost > 0, []
        if isinstance(self.encoder, TableInputs):
            table, costs = self.encoder, self.domain.switch_cost.double()
            if self.scale[[*table.sizes]].any():
                raise UnreadableError("the model takes a number that may move for a category")
            for at, size in table.sizes.items():
                codes.append((2 / costs[at]).sqrt().nan_to_num(posinf=0).expand(size))
            self.scale = torch.cat([self.scale[table.numeric] / table.std, *codes])
            shape, may_switch = (len(self.scale),), may_switch[table.numeric]
        if may_switch.any():
            raise UnreadableError("the model takes a category that may change as a number")
        with torch.no_grad():
            self.layers = [*_layers([m for m in self.model if m is not self.encoder], shape)]
        last = self.layers[-1]
        if last.matrix.shape[0] == 1:
            last.matrix, last.bias = F.pad(last.matrix, (0, 0, 1, 0)), F.pad(last.bias, (1, 0))
        self.offsets = torch.zeros_like(last.bias)
        self.offsets[1] = target.offset
        last.bias = last.bias + self.offsets

    def start(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first layer's inputs, and the least and greatest δ of each, all (n, inputs)."""
        inputs = self.encoder(x.double()).flatten(1)
        low, high = (end.double().flatten(1) * (1 + 1e-6) for end in self.domain.limits(x))
        if isinstance(table := self.encoder, TableInputs):
            codes, scale = (part[..., len(table.numeric) :] for part in (inputs, self.scale))
            ends = ((end - codes) / scale for end in (0, 1))
            low, high = (
                torch.cat([own[:, table.numeric], end.nan_to_num(0, 0, 0)], dim=1)
                for own, end in zip((low, high), ends, strict=True)
            )
        return inputs, low, high

    def margins(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The true class's lead over each other: its value, and its rows in the last layer.

        The third tensor is how much lead the model's own float32 may lose to rounding: a
        multiple of what it loses at the sample itself.
        """
        logits = class_logits(self.model(x.double())) + self.offsets
        rounded = class_logits(self.target.output(x.to(self.target.device))).cpu().double()
        rows = class_differences(y, logits.shape[1])
        leads, rounded_leads = ((rows @ each[..., None])[..., 0] for each in (logits, rounded))
        size = logits.abs().amax(dim=1, keepdim=True).clamp(min=1)
        error = (leads - rounded_leads).abs().amax(dim=1, keepdim=True)
        # This proves nothing, but would show a misreading.
        if (error > 2e-2 * size).any():
            raise UnreadableError("its layers do not add up to its output")
        return leads, rows, 8 * error + 2e-5 * size


def class_differences(y: Tensor, classes: int) -> Tensor:
    """Each sample's true unit vector less each other one: (n, classes − 1, classes)."""
    units, others = torch.eye(classes, dtype=torch.float64), torch.arange(classes - 1)
    return units[y, None] - units[others + (others >= y[:, None])]


def _layers(modules: list[nn.Module], shape: tuple[int, ...]) -> Iterator[Layer]:
    run: list[nn.Module] = []
    layer = None
    for module in modules:
        is_pool, is_activation = type(module) is nn.MaxPool2d, type(module) in ACTIVATIONS
        if type(module) is TableInputs:
            raise UnreadableError("a table's encoding is not its first layer")
        joins = layer is not None and (
            _may_pool(layer) if is_pool else is_activation and layer.activation is None
        )
        if layer is not None and not joins:
            yield layer
            layer = None
        if not (is_pool or is_activation):
            run.append(module)
            continue
        if layer is None:
            (layer, shape), run = _affine(run, shape), []
        if isinstance(module, nn.MaxPool2d):
            layer.windows, shape = _windows(module, shape)
        else:
            layer.activation = module
    if layer is not None:
        yield layer
    yield _affine(run, shape)[0]


def _may_pool(layer: Layer) -> bool:
    """A rising activation and a maximum may swap places."""
    activation = layer.activation
    rises = type(activation) is not nn.PReLU and getattr(activation, "negative_slope", 0) >= 0
    return layer.windows is None and rises


def _affine(modules: list[nn.Module], shape: tuple[int, ...]) -> tuple[Layer, tuple[int, ...]]:
    """The matrix of modules that are affine by their class: their outputs for unit vectors."""
    block, size = nn.Sequential(*modules), math.prod(shape)
    bias = block(torch.zeros(2, *shape, dtype=torch.float64))[0]
    if size * bias.numel() > _MOST_ENTRIES:
        raise UnreadableError(
            f"a layer of {size:,} inputs and {bias.numel():,} outputs is too large"
        )
    # Long vectors keep the bias from costing digits.
    outputs = block((2.0**30 * torch.eye(size, dtype=torch.float64)).view(size, *shape))
    return Layer((outputs - bias).reshape(size, -1).T / 2.0**30, bias.flatten()), tuple(bias.shape)


def _windows(pool: nn.MaxPool2d, shape: tuple[int, ...]) -> tuple[Tensor, tuple[int, ...]]:
    numbers = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64).view(
        shape[0], 1, *shape[1:]
    )
    windows = F.unfold(
        numbers, pool.kernel_size, pool.dilation, pool.padding, pool.stride
    ).mT.flatten(0, 1)
    # Padding never wins, so another member of the window stands in for it.
    windows = windows.where(windows > 0, windows.amax(dim=1, keepdim=True))
    return windows.long() - 1, (shape[0], *pool(numbers).shape[2:])
