"""Reading samples in batches that fit in memory: all in order, or a fixed draw."""

from collections.abc import Iterator

import torch
from torch import Tensor

from flowdro.datamodules.core.samples import Samples

# No batch made here holds more values than this, so that large images fit in memory.
_MOST_VALUES = 1 << 22


def drawn(samples: Samples, count: int | None) -> Samples:
    """A fixed random draw of `count` samples, by default all, in random order."""
    return samples.subset(drawn_order(len(samples))[:count])


def drawn_order(count: int) -> Tensor:
    """The indices of `count` samples, in the fixed random order of `drawn`."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))


def examples(
    samples: Samples, count: int, device: torch.device | None = None
) -> tuple[Tensor, Tensor]:
    """One batch of `count` samples, always the same, or of fewer if they are large."""
    draw = drawn(samples, fitting_batch_size(samples, count))
    x, y = draw.batch(torch.arange(len(draw), device=draw.device))
    return x.to(device), y.to(device)


def fitting_batch_size(samples: Samples, wanted: int) -> int:
    """`wanted`, or less if the samples are large."""
    return min(wanted, max(_MOST_VALUES // samples[0][0].numel(), 8))


def in_order(
    samples: Samples, batch_size: int, device: torch.device
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Every sample once, as (rows, x, y) on `device`."""
    for first in range(0, len(samples), batch_size):
        rows = slice(first, min(first + batch_size, len(samples)))
        x, y = samples.batch(torch.arange(rows.start, rows.stop, device=samples.device))
        yield rows, x.to(device), y.to(device)


def labels(samples: Samples) -> Tensor:
    """Every label, in order."""
    return torch.cat([samples.stored(indices)[1] for indices in samples.chunks()])
