"""A radius with a meaning: measured from a second real sample, or put in the columns' own units."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from flowdro.ambiguity.distance import Shift, estimate_shift
from flowdro.api.problems import domain_of
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.labels import class_key
from flowdro.datamodules.core.samples import TensorSamples
from flowdro.datamodules.formats.tables.frames import cells_of
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.datamodules.rewrite import read_like
from flowdro.problem.domain import Domain
from flowdro.problem.estimator import Estimator
from flowdro.problem.problem import Problem
from flowdro.reporting.summary import figure


@dataclass(frozen=True)
class Reference:
    """How far a second sample lies from the data, and the model's accuracy there, if known."""

    name: str
    shift: Shift
    accuracy: float | None

    @classmethod
    def measure(cls, path: Path, problem: Problem) -> Self:
        """Read the file as the data was read, and set it beside the training samples."""
        schema, rows = problem.schema, None
        target: Any = problem.target
        domain = domain_of(schema) if schema.columns else target.domain
        if schema.columns:
            rows = TableRows.read(path, schema)
            x, y = rows.samples, _labels(rows, schema.classes or [])
        else:
            try:
                x, y = read_like(path, schema, needs_labels=True)
            except InputError:  # If it is not for want of labels, it recurs.
                x, y = read_like(path, schema, needs_labels=False)
        data = examples(problem.train, 1 << 16)[0]
        shift = estimate_shift(*(_coordinates(each, domain) for each in (data, x)))
        if y is None or not schema.classes:
            return cls(path.name, shift, None)
        known = y >= 0
        if isinstance(estimator := target, Estimator) and rows is not None:
            target, x = estimator.on(rows), rows.numbered()
        elif rows is not None:
            known &= torch.from_numpy(
                ~((rows.values < 0) & [bool(c.categories) for c in rows.columns]).any(axis=1)
            )
        # The reference need not keep to the bounds and the rules.
        anywhere = Domain(target.domain.shape).to(target.device)
        evaluator = AttackEvaluator(
            replace(target, domain=anywhere),
            problem.objective,
            TensorSamples(x[known], y[known]),
        )
        return cls(path.name, shift, 1 - evaluator.clean().harm("error") if known.any() else None)

    @property
    def radius(self) -> float:
        """The shift, or where none shows, the greatest that could have been missed."""
        return float(f"{self.shift.distance or self.shift.noise:.3g}")

    def notes(self) -> Iterator[str]:
        distance, noise = map(figure, self.shift)
        if self.shift.distance:
            yield (
                f"{self.name} lies at a distance of {distance} from the data. That errs low: it "
                "covers only what may move, and only what exceeds chance. Chance alone puts two "
                f"halves of the same data up to {noise} apart, which is already taken off."
            )
        else:
            yield (
                f"{self.name} shows no shift beyond chance, by which two halves of the same data "
                f"lie up to {noise} apart. That errs low: a shift of that size could be missed, as "
                "is any in what may not move."
            )
        yield "A real shift may also change the labels given the features, which no radius covers."
        if self.accuracy is not None:
            yield f"On {self.name} itself, the accuracy is {self.accuracy:.1%}."


def radius_in_words(problem: Problem, radius: float) -> Iterator[str]:
    """What the radius allows, in the units of a few columns."""
    free = [column for column in problem.schema.columns or () if not column.frozen][:3]
    if free and radius:
        changes = (f"{c.name!r} by {figure(radius * (c.rule.scale or c.std))}" for c in free)
        yield (
            f"A radius of {radius:.3g} is enough to change, in every row, {' or '.join(changes)}; "
            "or one row in 25 by five times as much. --reference measures a real shift."
        )


def _labels(rows: TableRows, classes: list[str]) -> Tensor | None:
    """Each row's class, or −1."""
    if rows.label is None:
        return None
    index = {class_key(name): at for at, name in enumerate(classes)}
    return torch.tensor(
        [index.get(class_key(c), -1) for c in cells_of(rows.frame.iloc[:, rows.label])]
    )


def _coordinates(x: Tensor, domain: Domain) -> np.ndarray:
    """Samples as points whose Euclidean distances are those of the attack."""
    x = x.to(domain.scale.device)
    parts = [domain.standardise(x)[:, ~domain.frozen]]
    for at in domain.switch_cost.nonzero()[:, 0].tolist():
        codes = torch.arange(-1, int(domain.categories[at]) + 1, device=x.device)
        parts.append((x[:, [at]] == codes) * math.sqrt(domain.switch_cost[at] / 2))
    return torch.cat(parts, dim=1).cpu().double().numpy()
