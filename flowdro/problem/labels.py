"""Whether labels are classes or quantities, and which of a model's outputs is which class.

The model's own classes decide. Where it has none, or only the numbers 0, 1, … in place of the
labels, its outputs follow the labels as scikit-learn sorts them, and their number must match.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.datamodules.core.labels import class_key, listed
from flowdro.datamodules.core.limits import MAX_CLASSES
from flowdro.models.loading.estimators import BoostedTrees, adapted
from flowdro.models.outputs import count_error, is_regression, own_classes

_CLASS_LOSSES, _REGRESSION_LOSSES = ("cross-entropy", "binary"), ("mse", "mae")


def read_labels(values: np.ndarray, model: Any, loss: object) -> tuple[list[str] | None, Tensor]:
    """The class names, or None for quantities; and the labels as a tensor."""
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if pd.isna(values).any():
        raise InputError("some labels are missing. Leave out those rows.")
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    model = adapted(model)
    is_real = values.dtype.kind == "f" and loss not in _CLASS_LOSSES
    if is_real and own_classes(model) is not None:
        # A booster with a logistic link may have been fitted to shares.
        is_real = isinstance(model, BoostedTrees) and bool((values % 1).any())
    elif is_real and loss is None and not (isinstance(model, nn.Module) or is_regression(model)):
        # As in a file, 0.0 and 1.0 are classes unless the model or the loss says otherwise.
        is_real = np.unique(values).tolist() != [0, 1] or values.ndim > 1
    if not is_real and loss not in _REGRESSION_LOSSES and values.ndim == 1:
        distinct, codes = np.unique(values, return_inverse=True)
        labels = [str(label) for label in distinct]
        classes = classes_for(model, labels, loss)
        if classes is not None:
            return classes, torch.tensor(_places(labels, classes)).long()[codes]
    if values.ndim > 1 and (own_classes(model) or loss in _CLASS_LOSSES):
        raise InputError(f"a label has shape {values.shape[1:]}. Give one class for each row.")
    try:
        return None, torch.tensor(values.astype(np.float32))
    except (TypeError, ValueError):
        raise InputError("the labels are text, and regression needs numbers.") from None


def classes_for(model: Any, labels: Sequence[str], loss: object) -> list[str] | None:
    """The labels and any further classes of the model, sorted; or None if it is a regression.

    Args:
        labels: The distinct labels, as scikit-learn sorts them. They keep their spelling.
    """
    keys = [_key(label) for label in labels]
    are_flags = {*keys} <= {"0", "1"}
    # A booster's default objective is a regression, also where its owner meant classes.
    means_classes = isinstance(model, BoostedTrees) and (are_flags or not _are_numbers(labels))
    if is_regression(model) and not (means_classes or loss in _CLASS_LOSSES):
        return None
    names = own_classes(model)
    if names is None and isinstance(model, nn.Module) and all(key.isdecimal() for key in keys):
        count = max(int(key) for key in keys) + 1
        names = [str(index) for index in range(max(count, 2))] if count <= MAX_CLASSES else None
    elif names is None and are_flags:
        names = ["False", "True"] if {*labels} <= {"False", "True"} else ["0", "1"]
    places = _places(labels, names or [])
    if names is None or -1 in places:
        return [*labels]
    spelled = dict(zip(places, labels, strict=True))
    classes = [spelled.get(place, name) for place, name in enumerate(names)]
    return classes if isinstance(model, nn.Module) else sorted_classes(classes)


def sorted_classes(names: Sequence[str]) -> list[str]:
    """As scikit-learn sorts labels: numbers by size, and text with capitals first."""
    if {_key(name) for name in names} <= {"0", "1"}:
        return sorted(names, key=_key)
    return sorted(names, key=float) if _are_numbers(names) else sorted(names)


@dataclass(frozen=True)
class ModelClasses:
    """A classifier's classes, beside those of the data.

    Attributes:
        names: The classes in the order of its outputs, as its `predict` would name them.
        order: For each of the data's classes, and then any others, its place among the model's.
            That is −1 for a class that neither the model nor any sample has.
        are_own: Whether the names are the model's, and not merely the data's.
    """

    names: Sequence[str]
    order: Sequence[int]
    are_own: bool

    @classmethod
    def of(cls, model: Any, classes: Sequence[str], y: Tensor) -> Self:
        """Match the model's classes to the data's `classes`, of which the samples have `y`."""
        names = own_classes(model)
        if names is None:
            return cls(classes, range(len(classes)), are_own=False)
        order = _places(classes, names)
        are_indices = [_key(name) for name in names] == [str(at) for at in range(len(names))]
        if -1 in order and are_indices and len(names) == len(classes):
            return cls(names, range(len(names)), are_own=True)
        unknown = [classes[index] for index in y.unique().long().tolist() if order[index] < 0]
        if unknown and are_indices:
            raise count_error(len(names), classes)
        if unknown:
            raise InputError(
                f"the model does not know the label {unknown[0]!r}; its classes are "
                f"{listed(names)}. Correct the labels, or remove those rows."
            )
        return cls(names, order + sorted({*range(len(names))} - {*order}), are_own=True)

    def places(self, answers: np.ndarray) -> np.ndarray:
        """The place among `names` of each label that the model has answered with."""
        codes, distinct = pd.factorize(answers.ravel())
        return np.array([self._place(answer) for answer in distinct])[codes]

    def _place(self, answer: Any) -> int:
        (place,) = _places([str(answer)], self.names)
        if not self.are_own:
            is_flag = isinstance(answer, bool | np.bool_) and len(self.names) == 2
            if is_flag and {_key(name) for name in self.names} != {"0", "1"}:
                return int(answer)
            # A number can stand for a place only where it cannot be mistaken for a label.
            if place < 0 and not _are_numbers(self.names):
                (place,) = _places([str(answer)], [str(at) for at in range(len(self.names))])
        if place < 0:
            raise InputError(
                f"the model answers {str(answer)!r}, which is none of the classes "
                f"{listed(self.names)}. Have it answer with the labels, or give it the attribute "
                "classes_. If it is a regression, say so with the loss 'mse'."
            )
        return place


def _places(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each label stands among the names, or −1: as it is spelled, or else in any spelling."""
    exact = {name: place for place, name in enumerate(names)}
    if all(label in exact for label in labels):
        return [exact[label] for label in labels]
    loose = {_key(name): place for place, name in enumerate(names)}
    if len(loose) < len(exact):
        return [exact.get(label, -1) for label in labels]
    return [loose.get(_key(label), -1) for label in labels]


def _key(label: str) -> str:
    key = class_key(label)
    return {"false": "0", "true": "1"}.get(key, key)


def _are_numbers(labels: Sequence[str]) -> bool:
    return bool(pd.to_numeric(pd.Series(labels), errors="coerce").notna().all())
