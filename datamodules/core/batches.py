"""Turns a batch of any usual form into a pair of tensors."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import InputError, unknown
from flowdro.datamodules.core.limits import check_size

_INPUT_NAMES = {"x", "image", "img", "input", "feature", "data", "pixel_value"}
_LABEL_NAMES = {"y", "label", "target", "class"}


@dataclass(frozen=True)
class Keys:
    """The names of the inputs and the labels among several arrays. None takes the usual one.

    Attributes:
        unused: The parts of a batch that the model does without: by name, or by place from 1.
    """

    inputs: str | None = None
    labels: str | None = None
    unused: tuple[str, ...] = ()

    def find_inputs(self, names: Collection[str]) -> str:
        if found := _find(names, self.inputs, _INPUT_NAMES):
            return found
        rest = [name for name in names if name != self.find_labels(names)]
        if len(rest) == 1:
            return rest[0]
        raise InputError(
            f"cannot tell which of {sorted(names)} holds the inputs. "
            "Call it x, or name it by --loader.input_key."
        )

    def find_labels(self, names: Collection[str]) -> str | None:
        return _find(names, self.labels, _LABEL_NAMES)

    def find(self, names: Collection[str]) -> tuple[str, str]:
        inputs, labels = self.find_inputs(names), self.find_labels(names)
        if labels is None or labels == inputs:
            raise InputError(
                f"cannot tell which of {sorted(names)} holds the labels. "
                "Call it y, or name it by --label."
            )
        return inputs, labels


def _find(names: Collection[str], chosen: str | None, usual: set[str]) -> str | None:
    if chosen is not None:
        if chosen not in names:
            raise unknown("key", chosen, names)
        return chosen
    stems = {name: name.lower().removeprefix("train_").removesuffix("_train") for name in names}
    found = [name for name, stem in stems.items() if {stem, stem.removesuffix("s")} & usual]
    return found[0] if len(found) == 1 else None


def unpack(batch: object, keys: Keys, what: str) -> tuple[Tensor, Tensor]:
    """Inputs as float32 or uint8 pixels, and labels as int64 or float32. Copies only to convert."""
    inputs, labels = _pair(batch, keys, what)
    x, y = _as_tensor(inputs, f"the inputs of {what}"), _as_tensor(labels, f"the labels of {what}")
    if x.ndim < 2 or y.ndim < 1:
        raise InputError(
            f"{what} has inputs of shape {tuple(x.shape)} and labels of shape {tuple(y.shape)}. "
            "Both need one row for each sample; for a single feature, pass x[:, None]."
        )
    if len(x) != len(y):
        raise InputError(f"{what} has {len(x):,} inputs but {len(y):,} labels. Give one for each.")
    check_size(what, x.shape)
    x = x if x.dtype == torch.uint8 else x.float()
    y = y.float() if y.is_floating_point() else y.long()
    if y.dtype == torch.int64 and y.shape[1:] == (1,):
        y = y[:, 0]
    check_finite(x, f"the inputs of {what}")
    check_finite(y, f"the labels of {what}")
    return x, y.to(x.device)


def _pair(batch: object, keys: Keys, what: str) -> tuple[Any, Any]:
    """The inputs and the labels. A model may need any further part, so none is passed over."""
    if isinstance(batch, Mapping):
        parts = {str(name): part for name, part in batch.items()}
    else:
        items = batch if isinstance(batch, Sequence) else [batch]
        parts = {str(place): part for place, part in enumerate(items, start=1)}
    names = [name for name in parts if name not in keys.unused]
    if len(names) < 2 and not isinstance(batch, Mapping):
        raise InputError(f"{what} has no labels. Give pairs (x, y), or dicts with x and y.")
    inputs, labels = keys.find(names) if isinstance(batch, Mapping) else names[:2]
    further = [name for name in names if name not in (inputs, labels)]
    if further:
        found = f"the part {further[0]!r} beside its inputs and labels"
        if not isinstance(batch, Mapping):
            found = f"{len(parts)} parts, and does not say which are the inputs and the labels"
        raise InputError(
            f"{what} has {found}. The model gets one tensor, and may be another model without "
            "the rest. Give just (x, y); of a datamodule, leave out what the model does not "
            f"need with --loader.drop {further[0]}."
        )
    return parts[inputs], parts[labels]


def check_finite(values: Tensor, what: str, first_row: int = 0) -> None:
    """Refuse NaN and infinity, naming the first row that has one."""
    if not values.is_floating_point() or values.numel() == 0:
        return
    # Extremes carry NaN along, and need no mask as large as the data.
    if not (values.amin().isfinite() and values.amax().isfinite()):
        row = first_row + int((~values.isfinite()).nonzero()[0, 0])
        where = f", first in row {row}" if len(values) > 1 or row else ""
        raise InputError(f"{what} hold NaN or infinity{where}. Fill in or remove such samples.")


def _as_tensor(values: Any, what: str) -> Tensor:
    try:
        if not isinstance(values, Tensor):
            array = np.asarray(values)
            if any(stride < 0 for stride in array.strides) or not array.dtype.isnative:
                array = array.astype(array.dtype.newbyteorder("="))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                values = torch.from_numpy(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{what} are not an array of numbers. Give a tensor, with classes as indices."
        ) from error
    if values.is_complex() or values.layout != torch.strided:
        raise InputError(f"{what} are complex or sparse. Give a dense tensor of real numbers.")
    return values.detach()
