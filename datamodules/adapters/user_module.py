"""The user's data as a LightningDataModule of their own."""

from contextlib import suppress

import numpy as np
import torch

from flowdro.base.errors import InputError
from flowdro.base.imports import build, resolve, users_code
from flowdro.datamodules.adapters.adapt import MissingPart, ModuleParts, Part, is_datamodule
from flowdro.datamodules.adapters.datasets import own_randomness
from flowdro.datamodules.core.batches import Keys
from flowdro.datamodules.core.labels import find_labels, tidy
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.partition import capped, divide
from flowdro.datamodules.core.ranges import Range, find_bounds
from flowdro.datamodules.core.samples import Samples, StreamedSamples, TensorSamples
from flowdro.datamodules.core.schema import Schema
from flowdro.datamodules.core.splits import Splits

_PARTS: tuple[Part, ...] = ("train", "val", "test")


def read_datamodule(source: DataSource) -> Splits:
    """Build the datamodule, and pass once through its data to check it and find its labels."""
    module = module_parts(source)
    given: dict[Part, Samples] = {}
    with users_code(source.data, f"reading {source.data}"):
        for name in _PARTS:
            with suppress(MissingPart):
                given[name] = module.samples(name)
        complete, notes = _completed(given, source)
        parts = [capped(part, source).loaded() for part in complete]
        scans = [_scan(part, source) for part in parts]
        shape, *others = (tuple(part[0][0].shape) for part in parts)
    if any(other != shape for other in others):
        raise InputError(
            f"the training, validation and test samples of {source.data} have the shapes "
            f"{shape}, {others[0]} and {others[1]}. Make them all alike."
        )
    labels = find_labels([y for _, y in scans], source)
    is_image = len(shape) == 3 and shape[0] <= min(shape[1:])
    found = scans[0][0] | scans[1][0] | scans[2][0]
    bounds, bound_notes = find_bounds(found, source, pixels=is_image)
    reading = {"normalized": source.normalized, "peak": found.peak}
    schema = Schema("image" if is_image else "array", shape, labels.classes, bounds, None, reading)
    train, val, test = (
        _relabelled(part, labels.encode(y, source.data))
        for part, (_, y) in zip(parts, scans, strict=True)
    )
    return Splits(train, val, test, schema, notes + bound_notes + labels.notes)


def module_parts(source: DataSource) -> ModuleParts:
    """Build the datamodule, and read none of its data yet."""
    keys = Keys(source.loader.input_key, source.label, tuple(source.loader.drop))
    return ModuleParts(_build(source), keys, is_new=True)


def prepare_datamodule(source: DataSource) -> None:
    """Call the hook in which a datamodule downloads its data."""
    module = _build(source)
    with users_code(source.data, f"preparing {source.data}"), own_randomness():
        getattr(module, "prepare_data", lambda: None)()


def _build(source: DataSource) -> object:
    with own_randomness():
        module = resolve(source.data)
        if callable(module) or source.loader.args:
            module = build(source.data, source.loader.args, "--loader.args")
    if not is_datamodule(module):
        raise InputError(
            f"{source.data} gives {type(module).__name__}. Name a LightningDataModule."
        )
    return module


def _completed(given: dict[Part, Samples], source: DataSource) -> tuple[list[Samples], list[str]]:
    """All three parts. Those that are missing are held out of the first that is there."""
    if not given:
        raise InputError(f"{source.data} has no loaders. Give it a train_dataloader().")
    parts, notes = dict(given), []
    if set(given) == {"train", "val"}:
        # The model has seen its training data, which would make a flattering test.
        parts["test"] = parts.pop("val")
        notes.append("The datamodule has no test loader, so its validation data is the test data.")
    origin = next(name for name in _PARTS if name in parts)
    whole = parts.pop(origin)
    first, *missing = (name for name in _PARTS if name not in parts)
    if not missing:
        return [given[name] for name in _PARTS], notes
    shares = {"val": source.loader.val_fraction, "test": source.loader.test_fraction}
    strata = torch.zeros(len(whole), dtype=torch.int64)
    indices = divide(strata, [shares[name] for name in missing], source.seed)
    parts.update(zip([first, *missing], map(whole.subset, indices), strict=True))
    made = " and ".join([first, *missing])
    notes.append(f"The samples of {origin}_dataloader() are divided at random into {made} data.")
    return [parts[name] for name in _PARTS], notes


def _scan(samples: Samples, source: DataSource) -> tuple[Range, np.ndarray]:
    found, labels = Range(), []
    for indices in samples.chunks():
        x, y = samples.batch(indices)
        found |= Range.of(x)
        labels.append(y)
    return found, tidy(torch.cat(labels).numpy(force=True), source.task, source.data)


def _relabelled(samples: Samples, y: torch.Tensor) -> Samples:
    if isinstance(samples, TensorSamples):
        return TensorSamples(samples.x, y.to(samples.device))
    return StreamedSamples(lambda indices: samples.stored(indices)[0].cpu(), y)
