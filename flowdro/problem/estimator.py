"""Any model that only gives predictions, such as trees, a pipeline or a plain function."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from flowdro.base.errors import InputError, unknown
from flowdro.datamodules.core.labels import class_key, listed
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.models.loading.estimators import METHODS, BoostedTrees, library_of
from flowdro.models.trees import UnreadableError
from flowdro.problem.domain import Domain
from flowdro.problem.losses import Loss, LossFunction
from flowdro.problem.model import TargetModel, deciding_for
from flowdro.problem.model_inputs import ModelInputs
from flowdro.problem.preflight import choose_loss
from flowdro.problem.structure import ModelStructure

# A model that gives only classes is taken to be this sure of them, in logits.
_CERTAIN = 10.0
# To a search, a probability of 0 is one of 1e-30.
_LEAST_LOGIT = math.log(1e-30)
Kind = Literal["probabilities", "scores", "classes", "values"]


@dataclass(frozen=True)
class Estimator(TargetModel):
    """A model whose `function` gives answers of some `kind`, from which logits or values follow.

    Attributes:
        order: For each of the data's classes, and then any others, its place among the model's.
            That is −1 for a class that neither the model nor any sample has.
        names: The model's classes, as `class_key` writes them.
        decides: Whether its `predict` is more than the greatest score, as with a tuned threshold.
    """

    model: Any
    inputs: ModelInputs
    function: Callable[[Any], Any]
    kind: Kind
    order: Sequence[int]
    names: Sequence[str]
    loss: Loss
    domain: Domain
    decides: bool = False
    differentiable: bool = False
    threshold: float | None = None

    @property
    def gives_probabilities(self) -> bool:
        return self.kind == "probabilities"

    def output(self, x: Tensor) -> Tensor:
        if self.decides or self.threshold is not None:
            return self.final_output(x)
        return self._searched(self._answers(x))

    def final_output(self, x: Tensor) -> Tensor:
        found = self._answers(x)
        logits = self._searched(found)
        if self.threshold is not None:
            is_positive = self._for_each_class(found)[:, self.order[1]] >= self.threshold
            shifted = logits + logits.new_tensor([0, self.offset])
            return deciding_for(shifted, torch.from_numpy(is_positive).long())
        if self.kind in ("classes", "values") or not hasattr(self.model, "classes_"):
            return logits
        named = self.in_order(self._one_hot(answers(self.model.predict, self.inputs(x))), 0)
        return deciding_for(logits, named.long().argmax(dim=1))

    def scores(self, x: Tensor) -> Tensor:
        return self._scores(self._answers(x))

    def with_threshold(self, threshold: float) -> Self:
        self._check_threshold(threshold, len(self.order))
        # The user's threshold takes the place of any rule of the model's own.
        return replace(self, threshold=threshold, decides=False)

    def on(self, rows: TableRows) -> "Estimator":
        """The same model, for samples that number other rows."""
        return replace(self, inputs=ModelInputs.of(self.model, rows))

    def thresholds(self) -> dict[int, Tensor] | None:
        try:
            return self.structure.thresholds()
        except UnreadableError:
            return None

    @cached_property
    def structure(self) -> ModelStructure:
        """Its steps and its trees or weights. Raises `UnreadableError` for any other model."""
        return ModelStructure(self.model, self.inputs, self.inputs.rows, self.domain)

    def in_order(self, scores: Tensor, absent: float) -> Tensor:
        """Scores of the model's classes, in the order of the data's."""
        return F.pad(scores, (0, 1), value=absent)[:, self.order]

    def _answers(self, x: Tensor) -> np.ndarray:
        return answers(self.function, self.inputs(x))

    def _for_each_class(self, found: np.ndarray) -> np.ndarray:
        """A column for each of the model's classes. A single one is that of its second class."""
        found = found.reshape(len(found), -1)
        if found.shape[1] > 1:
            return found
        return np.hstack([1 - found if self.gives_probabilities else 0 * found, found])

    def _scores(self, found: np.ndarray) -> Tensor:
        if self.kind == "classes":
            return _CERTAIN * self.in_order(self._one_hot(found), 0).double()
        if self.kind == "values":
            return torch.from_numpy(found.astype(np.float64).reshape(len(found), -1))
        logits = torch.from_numpy(self._for_each_class(found.astype(np.float64)))
        if self.gives_probabilities:
            logits = logits.clamp(min=torch.finfo(torch.float64).tiny).log()
        absent = logits.amin(dim=1, keepdim=True).clamp(max=0) - 100
        return torch.cat([logits, absent], dim=1)[:, self.order]

    def _searched(self, found: np.ndarray) -> Tensor:
        scores = self._scores(found)
        return (scores.clamp(min=_LEAST_LOGIT) if self.gives_probabilities else scores).float()

    def _one_hot(self, labels: np.ndarray) -> Tensor:
        codes, distinct = pd.factorize(labels.ravel())
        keys = [_key(label) for label in distinct]
        # A function may give a class's index, or its name.
        places = {str(at): at for at in range(len(self.names))} | {
            n: at for at, n in enumerate(self.names)
        }
        places |= {"false": places.get("false", 0), "true": places.get("true", 1)}
        for key in {*keys} - places.keys():
            raise InputError(f"the model answers with an {unknown('class', key, self.names)}")
        return torch.eye(len(self.names), dtype=torch.bool)[
            np.array([places[k] for k in keys])[codes]
        ]


def make_estimator(
    model: Any,
    loss: str | LossFunction | None,
    domain: Domain,
    rows: TableRows | None,
    classes: Sequence[str] | None,
    x: Tensor,
    y: Tensor,
) -> Estimator:
    """The model as a target, once its answers on all the clean samples have proved sound."""
    if type(model).__name__ == "Booster" and library_of(model) in ("xgboost", "lightgbm"):
        model = BoostedTrees(model)
    if classes is None and hasattr(model, "classes_"):
        raise InputError(
            "the model is a classifier, and the labels are quantities. Check the label."
        )
    methods: Sequence[str] = ("predict",) if classes is None else METHODS
    if classes is not None and getattr(model, "decision_function_shape", None) == "ovo":
        methods = ("predict_proba", "predict")
    function = next((getattr(model, name) for name in methods if hasattr(model, name)), model)
    inputs = ModelInputs.of(model, rows)
    found, half = answers(function, inputs(x)), x[len(x) // 2 :].flip(0)
    again, before = answers(function, inputs(half)), found[len(x) // 2 :][::-1]
    is_numeric = found.dtype.kind == "f"
    if not (
        np.allclose(again, before, atol=1e-5 * np.abs(found).max())
        if is_numeric
        else (again == before).all()
    ):
        raise InputError(
            "the model's answer for a row changes from call to call, or with the other rows, so no "
            "result could be reproduced. Fix its random seed, and fit nothing while it predicts."
        )
    kind = _kind(found, getattr(function, "__name__", ""), classes)
    names, order = _classes(model, found, kind, classes or [], y)
    # The loss is chosen once the outputs are known.
    target = Estimator(model, inputs, function, kind, order, names, None, domain)  # type: ignore[arg-type]
    searched, final = target.output(x), target.final_output(x)
    default = "mse" if classes is None else "cross-entropy"
    # A tie between two classes is no sign of a rule of the model's own.
    lead = searched.amax(dim=1) - searched.gather(1, final.argmax(dim=1, keepdim=True))[:, 0]
    return replace(
        target, loss=choose_loss(loss or default, final, y), decides=bool((lead > 1e-5).any())
    )


def answers(function: Callable[[Any], Any], given: Any) -> np.ndarray:
    """One finite answer for each row."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
            found = function(given)
        found = np.asarray(found.detach().cpu() if isinstance(found, Tensor) else found)
    except Exception as error:  # The user's code can fail in any way.
        takes = (
            f"the columns {listed(given)}" if hasattr(given, "columns") else f"shape {given.shape}"
        )
        raise InputError(
            f"the model fails on rows with {takes}, with {type(error).__name__}: {error}. Check "
            "that it is meant for this data; if it refuses only moved values, keep them in range "
            "with --columns. If it is a factory, set its arguments by --model_args."
        ) from error
    if found.shape[:1] != (len(given),):
        raise InputError(
            f"the model returns shape {found.shape} for {len(given):,} rows. It must return one "
            "answer for each. If it is a factory, set its arguments by --model_args."
        )
    if pd.isna(found).any() or (found.dtype.kind == "f" and np.isinf(found).any()):
        raise InputError(
            "the model returns NaN or infinity for some rows. If those have missing values, fill "
            "them in the model; if they were moved too far, give their range in --columns."
        )
    return found


def _kind(found: np.ndarray, method: str, classes: Sequence[str] | None) -> Kind:
    if classes is None:
        return "values"
    if method == "decision_function":
        return "scores"
    is_single = found[0].size == 1
    if (
        method != "predict_proba"
        and is_single
        and (found.dtype.kind != "f" or not (found % 1).any())
    ):
        return "classes"
    if is_single and len(classes) > 2:
        raise InputError(
            f"the model gives one real number for a row, and there are {len(classes)} classes. If "
            "it is a regression, say so with the loss 'mse'."
        )
    return "probabilities" if found.min() >= 0 and found.max() <= 1 + 1e-6 else "scores"


def _classes(
    model: Any, found: np.ndarray, kind: Kind, classes: Sequence[str], y: Tensor
) -> tuple[list[str], list[int]]:
    """The model's classes, and the `order` that puts the data's first."""
    keys = [*map(class_key, classes)]
    count = len(keys) if kind in ("classes", "values") else max(found[0].size, 2)
    names = [*map(_key, getattr(model, "classes_", []))]
    are_indices = names == [*map(str, range(len(names)))] or names == ["false", "true"]
    present = [keys[index] for index in y.unique().long().tolist()] if keys else []
    if are_indices and not {*present} <= {*names}:
        # Its classes stand in the order of the data's.
        count = len(names) or count
        if count < len(keys) or (names and count != len(keys)):
            raise InputError(
                f"the model tells {count} classes apart by number, and the labels are "
                f"{listed(classes)}. List its classes in their order in --loader.classes."
            )
        return [*keys, *map(str, range(len(keys), count))], [*range(count)]
    for key in (key for key in present if key not in names):
        raise InputError(
            f"the model does not know the label {classes[keys.index(key)]!r}; its classes are "
            f"{listed(model.classes_)}. Correct the labels, or remove those rows."
        )
    order = [names.index(key) if key in names else -1 for key in keys]
    return names, order + [at for at in range(len(names)) if at not in order]


def _key(label: object) -> str:
    return class_key(str(label))
