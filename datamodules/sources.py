"""Opens any data source as three splits."""

from collections.abc import Callable
from dataclasses import replace

from flowdro import datamodules
from flowdro.datamodules.options import BUILT_IN, DataSource, Kind
from flowdro.datamodules.samples import Samples
from flowdro.datamodules.splits import SplitDataModule, Splits, shuffled


def open_data(source: DataSource) -> Splits:
    """Read and split the data, downloading a built-in set if it is missing."""
    source.check()
    splits = _READERS[source.kind](source)
    train, val, test = (_capped(part, source) for part in (splits.train, splits.val, splits.test))
    schema = replace(splits.schema, bounds=source.bounds or splits.schema.bounds)
    return Splits(train, val, test, schema, splits.notes)


def _read_built_in(source: DataSource) -> Splits:
    module: SplitDataModule = getattr(datamodules, BUILT_IN[source.data])(data_dir=source.data_dir)
    module.prepare_data()
    return module.read()


def _capped(samples: Samples, source: DataSource) -> Samples:
    if source.max_samples is None or len(samples) <= source.max_samples:
        return samples
    return samples.subset(shuffled(len(samples), source.seed)[: source.max_samples].sort().values)


_READERS: dict[Kind, Callable[[DataSource], Splits]] = {"built-in": _read_built_in}
