"""What one method did to each test sample."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from flowdro import storage
from flowdro.problem.batched import choose


@dataclass(frozen=True)
class AttackResult:
    """Measured on the samples that the method returned, never taken from the method itself.

    Attributes:
        cost: Each sample's squared distance, shape (n,).
        loss: Each sample's loss, shape (n,).
        label: Each sample's label.
        moved: The first samples as the method left them, for pictures.
        seconds: The time that the method took, less any search for its radius or multiplier.
        prediction: Each sample's predicted class, if the model classifies.
        squared_error: Each sample's mean squared residual, if the model is a regression.
        infeasible: Whether each sample left the bounds. Version 1 of the file has no such record.
        nearest: The squared distance of a mistake that was found for each sample, even if the
            budget did not buy it; infinity if none was.
        nearest_moved: The first samples as those mistakes.
        scores: Each sample's logits, if there are few classes.
        gradients: The model's gradients for each sample, counted like `seconds`, if that is known.
    """

    cost: Tensor
    loss: Tensor
    label: Tensor
    moved: Tensor
    seconds: float
    prediction: Tensor | None = None
    squared_error: Tensor | None = None
    infeasible: Tensor | None = None
    nearest: Tensor | None = None
    nearest_moved: Tensor | None = None
    scores: Tensor | None = None
    gradients: float | None = None

    @property
    def w2(self) -> float:
        """The root-mean-square distance, which bounds the W₂ distance from above."""
        return math.sqrt(self.cost.double().mean())

    @property
    def wrong(self) -> Tensor | None:
        """Whether each sample is misclassified."""
        return None if self.prediction is None else self.prediction != self.label.view(-1)

    @property
    def mistaken(self) -> Tensor:
        """`wrong`, by which a regression gets no sample wrong."""
        return torch.zeros_like(self.cost, dtype=torch.bool) if self.wrong is None else self.wrong

    @property
    def violations(self) -> int:
        """How many samples left the bounds, or changed a frozen coordinate."""
        return 0 if self.infeasible is None else int(self.infeasible.sum())

    def harm(self, objective: str) -> float:
        """The mean that the objective maximises."""
        return (self.mistaken if objective == "error" else self.loss).double().mean().item()

    def mistake_costs(self) -> Tensor:
        """Each sample's squared distance to the nearest feasible mistake that this result shows."""
        feasible = True if self.infeasible is None else ~self.infeasible
        costs = self.cost.where(self.mistaken & feasible, math.inf)
        return costs if self.nearest is None else costs.minimum(self.nearest)

    def overspends(self, distance: float) -> bool:
        """Whether it moved the set further than `distance`, by more than a search may miss it."""
        return self.w2 > 1.01 * distance

    def summary(self) -> dict[str, float]:
        """The figures of one row of the result table. `_se` is a standard error over samples."""
        row = {"w2": self.w2} | _mean_and_error("risk", self.loss)
        if self.wrong is not None:
            row |= _mean_and_error("accuracy", ~self.wrong) | self._by_class()
        if self.squared_error is not None:
            row["rmse"] = math.sqrt(self.squared_error.double().mean())
        top = self.cost.double().topk(math.ceil(len(self.cost) / 10)).values.sum()
        share = (top / self.cost.double().sum()).item() if top > 0 else 0.0
        gradients = math.nan if self.gradients is None else self.gradients
        return row | {"top_tenth_share": share, "seconds": self.seconds, "gradients": gradients}

    def _by_class(self) -> dict[str, float]:
        """The mean recall, and the mean AUC of each class against the rest."""
        members = [self.label.view(-1) == each for each in self.label.unique()]
        recalls = [1 - self.mistaken[member].double().mean().item() for member in members]
        row = {"balanced_accuracy": sum(recalls) / len(recalls)}
        if self.scores is not None and len(members) > 1:
            logits = torch.nn.functional.pad(self.scores, (int(self.scores.shape[1] == 1), 0))
            chances = logits.double().log_softmax(dim=1)[:, self.label.unique().long()]
            row["auc"] = roc_auc_score(torch.stack(members, dim=1), chances)
        return row

    def where(self, condition: Tensor, other: Self) -> Self:
        """This result for the samples whose condition holds, and `other` for the rest."""
        mixed = {
            name: choose(condition[: len(mine)], mine, getattr(other, name))
            for name, mine in self._tensors().items()
            if not name.startswith("nearest") and getattr(other, name) is not None
        }
        return replace(self, **mixed)  # type: ignore[arg-type]

    def save(self, path: Path) -> None:
        """Write the result to a safetensors file."""
        facts = {"seconds": self.seconds, "gradients": self.gradients}
        storage.ATTACK_RESULT.write_tensors(path, self._tensors(), facts)

    @classmethod
    def load(cls, path: Path) -> Self:
        """The inverse of `save`."""
        tensors, facts = storage.ATTACK_RESULT.read_tensors(path)
        return cls(**tensors, seconds=facts["seconds"], gradients=facts["gradients"])

    def _tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}


def _mean_and_error(name: str, values: Tensor) -> dict[str, float]:
    values = values.double()
    error = values.std(correction=int(len(values) > 1)) / math.sqrt(len(values))
    return {name: values.mean().item(), f"{name}_se": error.item()}
