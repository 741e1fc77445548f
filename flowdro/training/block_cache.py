"""The training data as the finished blocks have left it, so that later blocks cost no more."""

import torch
from torch import Tensor

from flowdro.datamodules.core.iteration import fitting_batch_size, in_order
from flowdro.datamodules.core.samples import Samples
from flowdro.datamodules.core.scratch import scratch
from flowdro.flows.flow import Flow
from flowdro.problem.space import LatentSpace


class BlockCache:
    """Gives batches (x, y, state, offset), where the offset is that of the blocks passed so far.

    Offsets are kept in half precision, as multiples of the flow's speed. That is ample for
    training the next block, and nothing that is reported or returned ever reads them.
    """

    def __init__(self, samples: Samples, flow: Flow) -> None:
        self.samples, self.flow, self.blocks_passed = samples, flow, 0
        self.flow_device = flow.stretch.device
        self.states: Tensor | None = None
        self.offsets: Tensor | None = None

    @property
    def device(self) -> torch.device:
        """Where indices are best kept."""
        return self.samples.device

    def __len__(self) -> int:
        return len(self.samples)

    def batch(self, indices: Tensor) -> tuple[Tensor, ...]:
        """The samples at `indices`, with their states and offsets."""
        x, y = (part.to(self.flow_device) for part in self.samples.batch(indices))
        return x, y, *self._state_and_offset(x, indices)

    @torch.no_grad()
    def reach(self, block: int) -> None:
        """Pass the data through every block before `block`."""
        flow, size = self.flow, fitting_batch_size(self.samples, 1024)
        if self.states is None and isinstance(flow.space, LatentSpace):
            states = self._storage(torch.float32)
            for rows, x, _ in in_order(self.samples, size, self.flow_device):
                states[rows] = flow.encode(x)
            self.states = states
        for index in range(self.blocks_passed, block):
            offsets = self._storage(torch.float16) if self.offsets is None else self.offsets
            for rows, x, y in in_order(self.samples, size, self.flow_device):
                offset = flow.advance(index, *self._state_and_offset(x, rows), y)[-1]
                offsets[rows] = (offset / flow.block(0).speed).clamp(-6e4, 6e4)
            self.offsets, self.blocks_passed = offsets, index + 1

    def _state_and_offset(self, x: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        state = self.flow.encode(x) if self.states is None else self._fetch(self.states, rows)
        if self.offsets is None:
            return state, torch.zeros_like(state)
        return state, self._fetch(self.offsets, rows).float() * self.flow.block(0).speed

    def _fetch(self, stored: Tensor, rows: Tensor | slice) -> Tensor:
        rows = rows.to(stored.device) if isinstance(rows, Tensor) else rows
        return stored[rows].to(self.flow_device)

    def _storage(self, dtype: torch.dtype) -> Tensor:
        return scratch((len(self.samples), *self.flow.space.shape), dtype, self.device)
