"""A flow: blocks in sequence, and the way from samples to their states and back."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Self, cast

import torch
from torch import Tensor, nn

from flowdro import storage
from flowdro.base.errors import InputError
from flowdro.flows.base import BaseFlow, Design, LabelEmbedding
from flowdro.flows.block import Block
from flowdro.flows.config import FlowConfig
from flowdro.flows.solver import Solver
from flowdro.flows.velocity_fields import FIELDS
from flowdro.models.autoencoders import CODECS
from flowdro.problem.domain import Domain
from flowdro.problem.losses import LossFunction
from flowdro.problem.objectives import OBJECTIVES, Gate
from flowdro.problem.space import InputSpace, LatentSpace


class Flow(BaseFlow):
    """The map T: encode, pass through each block, scale the offset by `stretch`, decode, clamp."""

    name, format = "flow", storage.FLOW

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        config: FlowConfig,
        domain: Domain,
        space: InputSpace,
        labels: LabelEmbedding,
        objective: str,
    ) -> None:
        super().__init__(domain, labels, objective)
        self.space = space
        self.config = config = _settled(config, space)
        solver = Solver(config.solver, config.substeps, config.adjoint)
        build = partial(FIELDS[config.field], space.shape, labels.width, config.width)
        self.gate: Gate = OBJECTIVES[objective].gate if config.gated else "none"
        self.blocks = nn.ModuleList(
            Block(build(config.activation), solver, self.gate) for _ in range(config.blocks)
        )
        self.register_buffer("mean", torch.zeros(space.shape))
        self.register_buffer("spread", torch.ones(space.shape))

    @classmethod
    def _build(
        cls,
        domain: Domain,
        labels: LabelEmbedding,
        design: Design,
        model: nn.Module | None,
        loss: LossFunction | None,
    ) -> Self:
        space, encoder = InputSpace(domain.shape), design["encoder"]
        if encoder.get("kind", "none") != "none":
            codec = CODECS[encoder["kind"]](domain.shape, encoder["latent"], encoder["width"])
            plain = encoder["plain_decoding"]
            space = LatentSpace(codec.shape, codec.encoder, codec.decoder, plain=plain)
        return cls(FlowConfig(**design["flow"]), domain, space, labels, design["objective"])

    def design(self) -> Design:
        return super().design() | {"flow": asdict(self.config)}

    @property
    def solver_steps(self) -> int:
        return len(self.blocks) * self.config.substeps

    def block(self, index: int) -> Block:
        """One of the blocks."""
        return cast(Block, self.blocks[index])

    def forward(self, x: Tensor, y: Tensor, stretch: float = 1.0) -> Tensor:
        state = self.encode(x)
        return self.place(x, state, stretch * self.stretch * self.offset(state, y))

    def trajectory(self, x: Tensor, y: Tensor) -> Tensor:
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
