"""The order in which a fit sees its data."""

import math
from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from flowdro.base.errors import InputError


class Source(Protocol):
    """Anything that gives a batch for some indices, as `Samples` does."""

    @property
    def device(self) -> torch.device: ...

    def __len__(self) -> int: ...

    def batch(self, indices: Tensor) -> tuple[Tensor, ...]: ...


class Batches:
    """`steps` shuffled batches, as one epoch. Each depends only on the seed and its number.

    The position is thus all the state there is, and Lightning keeps it in its checkpoints. Each
    pass over the data leaves out what does not fill a batch, since a ragged one would unsettle
    batch norm and the multiplier, and make a compiled network compile again.
    """

    def __init__(self, source: Source, batch_size: int, steps: int, seed: int) -> None:
        self.source, self.steps, self.seed = source, steps, seed
        self.batch_size = min(batch_size, len(source))
        self.position = 0
        self.part = slice(None)

    def share(self, rank: int, ranks: int) -> None:
        """Give only this rank's equal part of each batch, so that no sample is seen twice."""
        size = self.batch_size // ranks
        if not size:
            raise InputError(
                f"a batch of {self.batch_size} cannot be shared by {ranks} devices. "
                "Raise the batch size, or use fewer."
            )
        self.part = slice(rank * size, (rank + 1) * size)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        order = None
        while self.position < self.steps:
            epoch, slot = divmod(self.position, len(self.source) // self.batch_size)
            if order is None or slot == 0:
                generator = torch.Generator().manual_seed(self.seed * 1_000_003 + epoch)
                order = torch.randperm(len(self.source), generator=generator)
                order = order.to(self.source.device)
            self.position += 1
            whole = order[slot * self.batch_size : (slot + 1) * self.batch_size]
            yield self.source.batch(whole[self.part])

    def state_dict(self) -> dict[str, int]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position = state["position"]


def steps_for(epochs: float, samples: int, batch_size: int) -> int:
    """The steps that make `epochs` passes over the data."""
    return math.ceil(epochs * max(samples // batch_size, 1))
