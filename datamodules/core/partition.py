"""Seeded ways to divide samples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.samples import Samples, StreamedSamples, TensorSamples


def shuffled(count: int, seed: int) -> Tensor:
    """A permutation that depends on `seed` alone: NumPy never changes `RandomState`'s stream."""
    return torch.from_numpy(np.random.RandomState(seed % 2**32).permutation(count))


def hold_out(x: Tensor, y: Tensor, count: int) -> tuple[TensorSamples, TensorSamples]:
    """The rest, and `count` samples drawn at random: the same ones in every run."""
    order = shuffled(len(x), seed=0)
    rest, held = order[count:].sort().values, order[:count].sort().values
    return TensorSamples(x[rest], y[rest]), TensorSamples(x[held], y[held])


def joined(*parts: Samples) -> TensorSamples:
    """The samples of all parts, in memory."""
    x, y = zip(*(part.stored(torch.arange(len(part))) for part in parts), strict=True)
    return TensorSamples(torch.cat(x), torch.cat(y))


def capped(samples: Samples, source: DataSource) -> Samples:
    """At most `source.max_samples` of the samples, drawn at random."""
    if source.max_samples is None or len(samples) <= source.max_samples:
        return samples
    # With the seed that divided the data, the two draws would not be independent.
    drawn = shuffled(len(samples), source.seed + 1)[: source.max_samples]
    return samples.subset(drawn.sort().values)


def divide(strata: Tensor, fractions: list[float], seed: int) -> list[Tensor]:
    """The indices of the rest, and of a random share for each of `fractions`.

    Every share holds each value of `strata` in proportion, give or take a sample.
    """
    counts = [max(round(fraction * len(strata)), 1) for fraction in fractions]
    if sum(counts) >= len(strata):
        raise InputError(
            f"too few samples ({len(strata)}) to keep training, validation and test data apart. "
            "Give more data."
        )
    order = shuffled(len(strata), seed)
    _, stratum, sizes = strata[order].unique(return_inverse=True, return_counts=True)
    rank = stratum.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[stratum]
    # Sorting by the relative rank within each stratum spreads the strata evenly.
    order = order[((rank.double() + 0.5) / sizes[stratum]).argsort(stable=True)]
    *shares, rest = order.split([*counts, len(strata) - sum(counts)])
    return [indices.sort().values for indices in (rest, *shares)]


def three_ways(
    files: Sequence[StreamedSamples], source: DataSource
) -> tuple[Samples, Samples, Samples]:
    """Training, validation and test samples. A second of `files` is the test data."""
    data, *test = files
    is_classes = data.y.dtype == torch.int64
    strata = data.y if is_classes else torch.zeros(len(data), dtype=torch.int64)
    fractions = [source.loader.val_fraction] + [source.loader.test_fraction] * (not test)
    train, val, *held = map(data.subset, divide(strata, fractions, source.seed))
    return train, val, (test or held)[0]
