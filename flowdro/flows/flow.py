"""A flow: blocks in sequence, and the way from samples to their states and back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.flows.block import Block
from flowdro.flows.config import FlowConfig
from flowdro.flows.solver import Solver
from flowdro.flows.velocity_fields import FIELDS
from flowdro.problem.domain import Domain
from flowdro.problem.losses import ClassLoss
from flowdro.problem.model import TargetModel
from flowdro.problem.objectives import OBJECTIVES, Gate
from flowdro.problem.space import InputSpace


class LabelEmbedding(nn.Module):
    """Turns labels into a field's input: one-hot classes, or standardised real values.

    With a `width` of 0 the flow is unconditioned, and the labels are never read.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, *, classes: bool) -> None:
        super().__init__()
        self.width, self.classes = width, classes
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def forward(self, y: Tensor) -> Tensor:
        if not self.width:
            return self.mean.expand(len(y), 0)
        if self.classes:
            return (y.view(-1, 1) == torch.arange(self.width, device=y.device)).float()
        return (y.reshape(len(y), -1) - self.mean) / self.std

    def adapt(self, y: Tensor) -> None:
        """Take the mean and spread of real labels from a batch."""
        if self.width and not self.classes:
            std, mean = torch.std_mean(y.reshape(len(y), -1).float(), dim=0, correction=0)
            self.mean, self.std = mean, std.where(std > 0, 1)


def labels_for(target: TargetModel, x: Tensor, y: Tensor) -> LabelEmbedding:
    """The conditioning that suits a target, given a batch of its data."""
    if isinstance(target.loss, ClassLoss):
        return LabelEmbedding(max(target.output(x)[0].numel(), 2), classes=True)
    return LabelEmbedding(y[0].numel(), classes=False)


class Flow(nn.Module):
    """The map T: encode, pass through each block, scale the offset by `stretch`, decode, clamp.

    `stretch` is 1 in training. Calibration sets it so that unseen data moves by the radius.
    """

    mean: Tensor
    spread: Tensor
    stretch: Tensor

    def __init__(
        self,
        config: FlowConfig,
        domain: Domain,
        space: InputSpace,
        labels: LabelEmbedding,
        objective: str,
    ) -> None:
        super().__init__()
        self.domain, self.space, self.labels = domain, space, labels
        self.config = config = _settled(config, space)
        solver = Solver(config.solver, config.substeps, config.adjoint)
        build = partial(FIELDS[config.field], space.shape, labels.width, config.width)
        self.gate: Gate = OBJECTIVES[objective].gate if config.gated else "none"
        self.blocks = nn.ModuleList(
            Block(build(config.activation), solver, self.gate) for _ in range(config.blocks)
        )
        self.register_buffer("mean", torch.zeros(space.shape))
        self.register_buffer("spread", torch.ones(space.shape))
        self.register_buffer("stretch", torch.tensor(1.0))

    @property
    def solver_steps(self) -> int:
        """The frames of a trajectory, after the first."""
        return len(self.blocks) * self.config.substeps

    def block(self, index: int) -> Block:
        """One of the blocks."""
        return cast(Block, self.blocks[index])

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """T(x)."""
        state = self.encode(x)
        return self.place(x, state, self.stretch * self.offset(state, y))

    def trajectory(self, x: Tensor, y: Tensor) -> Tensor:
        """`x`, then its place after each substep of each block: (1 + blocks · substeps, n, ...)."""
        state = self.encode(x)
        later = (self.place(x, state, self.stretch * offset) for offset in self._path(state, y))
        return torch.stack([x, *later])

    def encode(self, x: Tensor) -> Tensor:
        """The state from which each sample starts."""
        return self.space.encode(self.domain.standardise(x))

    def offset(self, state: Tensor, y: Tensor, blocks: int | None = None) -> Tensor:
        """How far the first `blocks` blocks, by default all, carry each state."""
        return [torch.zeros_like(state), *self._path(state, y, blocks)][-1]

    def advance(self, index: int, state: Tensor, offset: Tensor, y: Tensor) -> list[Tensor]:
        """The offsets after each substep of one block, from the offset on entering it."""
        return self.block(index)(self._start(state), offset, self.labels(y), self.spread)

    def propose(
        self, index: int, state: Tensor, offset: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The offset after one block if its switch were open, and the switch's logit."""
        start, label = self._start(state), self.labels(y)
        path, logit = self.block(index).propose(start, offset, label, self.spread)
        return path[-1], logit

    def place(self, x: Tensor, state: Tensor, offset: Tensor) -> Tensor:
        """Where each sample lands when its state moves by `offset`."""
        return self.domain.move(x, self.space.delta(self.domain.standardise(x), state, offset))

    @torch.no_grad()
    def adapt(self, x: Tensor, y: Tensor, distances: Sequence[float]) -> None:
        """Scale the fields' inputs and outputs to some data and to each block's likely distance.

        Every field then works with numbers near 1, so one learning rate suits any units and radius.
        """
        self.labels.adapt(y)
        std, self.mean = torch.std_mean(self.encode(x), dim=0, correction=0)
        typical = std.square().mean().sqrt()
        size = self.domain.standardise(x).var(dim=0, correction=0).sum().sqrt()
        if not (typical > 0 and size > 0):
            typical, size = torch.ones_like(typical), size.new_tensor(std.numel() ** 0.5)
        # The floor keeps a nearly constant coordinate, such as a border pixel, from being blown up.
        self.spread = std.clamp(min=typical)
        for block, distance in zip(self.blocks, distances, strict=True):
            block.speed = distance * typical / size

    def _start(self, state: Tensor) -> Tensor:
        return (state - self.mean) / self.spread

    def _path(self, state: Tensor, y: Tensor, blocks: int | None = None) -> Iterator[Tensor]:
        offset = torch.zeros_like(state)
        for index in range(len(self.blocks))[:blocks]:
            offsets = self.advance(index, state, offset, y)
            yield from offsets
            offset = offsets[-1]


def check_field(config: FlowConfig, shape: Sequence[int]) -> None:
    """Refuse a field that does not fit states of this shape."""
    if config.field in ("conv", "unet") and len(shape) != 3:
        raise InputError(
            f"the field {config.field!r} needs samples or codes of shape (channels, height, "
            f"width), but they have shape {tuple(shape)}. Use the field 'mlp'."
        )


def _settled(config: FlowConfig, space: InputSpace) -> FlowConfig:
    """`config` with the field and its width decided, so that a saved flow outlives the defaults."""
    check_field(config, space.shape)
    if config.field == "auto":
        large_image = len(space.shape) == 3 and min(space.shape[1:]) >= 16
        config = replace(config, field="unet" if large_image else "mlp")
    return replace(config, width=config.width or FIELDS[config.field].default_width)
