"""The exact certificate of a linear classifier, in torch or scikit-learn."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import UnreadableError
from flowdro.bounds.base import Certificate
from flowdro.bounds.half_spaces import Switches
from flowdro.bounds.layers import LayerStack, class_differences
from flowdro.bounds.whole_crossing import BRANCHES, Functions, nearest_whole_crossing
from flowdro.models.copying import copied
from flowdro.models.inputs import TableInputs
from flowdro.problem.estimator import Estimator
from flowdro.problem.model import TargetModel
from flowdro.problem.structure import SAMPLE_ROUNDING

# A batch's largest tensor has about so many numbers.
_NUMBERS = 1 << 21
# The work of each coordinate of each box that is solved.
_SLOPE_WORK = 3e-7


class LinearCertificate(Certificate):
    """c(x) = min over classes k of min {‖δ‖ : margin_k(x + δ) ≤ 0}, within the bounds and rules.

    Real values have a closed form but for one multiplier. Whole numbers and categories are
    branched on, and where the branches run out, the least of their dual bounds still holds.

    References:
        Boyd and Vandenberghe (2004), Convex Optimization, section 8.1: projection on a set.

    Example:
        >>> import flowdro
        >>> model = torch.nn.Linear(2, 1, bias=False)
        >>> model.weight.data = torch.tensor([[3.0, 4.0]])
        >>> found = flowdro.certify(model, (torch.tensor([[3.0, 4.0]]), [1]), radius=1)
        >>> found.method, round(found.radii.item(), 3), round(found.accuracy, 3)
        ('linear', 5.0, 0.96)
    """

    description = "the distance to each class's boundary, which is exact for a linear model"
    kind: Literal["formula"] = "formula"

    def __init__(self, target: TargetModel, effort: int) -> None:
        super().__init__(target, effort)
        self.domain = domain = copied(target.domain).cpu()
        self.model = _Weights(target) if isinstance(target, Estimator) else _Layer(target)
        self.steps = torch.zeros(domain.scale.numel(), dtype=torch.float64)
        if domain.has_rules:
            self.steps = domain.integer / domain.scale.double()
        classes, size = self.model.slopes.shape
        boxes = classes + 2 * BRANCHES if domain.has_rules else classes
        self.batch_size = max(_NUMBERS // (size * boxes), 1)

    def attempt(self, x: Tensor, y: Tensor, caps: Tensor, seconds: float) -> dict[str, Tensor]:
        margins = self.model.margins(x, y)
        low, high = self._box(x, margins.present)
        steps, options = self.steps.clone(), {}
        for at, choice in margins.choices.items():
            options[at] = Switches(choice.costs, margins.rows @ choice.logits.mT)
            low[:, at], high[:, at], steps[at] = 0, choice.costs.shape[1] - 1, 1
        lines = Functions(margins.least, margins.rows @ self.model.slopes, steps, options)
        nearest = nearest_whole_crossing(lines, low, high)

        best = torch.arange(len(x)), nearest.function, nearest.low, nearest.high
        crossing = lines._replace(values=margins.most).crossing(*best)
        # A move is rounded towards the sample, so it aims beyond its last whole step.
        delta = crossing.after + crossing.after.sign() * steps / 4
        point = self.domain.move(x, delta.float().view_as(x))
        for at, choice in margins.choices.items():
            change = choice.changes.gather(1, crossing.after[:, [at]].long())[:, 0]
            point[:, at] = x[:, at] + change.where(crossing.reached.isfinite(), 0)
        size = len(steps) + sum(each.costs.shape[1] for each in options.values())
        return {
            "radius": nearest.distance.clamp(max=self.model.horizon) * (1 - 1e-6),
            "point": point,
            "work": torch.tensor(_SLOPE_WORK * size * nearest.boxes),
        }

    def _box(self, x: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest δ, in whole steps where there are any."""
        ends, steps = [], self.steps
        for limit in self.domain.limits(x):
            end = limit.clamp(-1e30, 1e30).double().flatten(1) * present * (1 + 1e-6)
            ends.append(torch.where(steps > 0, (end / steps).trunc() * steps, end))
        return ends[0], ends[1]


class _Choice(NamedTuple):
    """By sample and option: its squared distance, and how the sample and the logits change."""

    costs: Tensor
    changes: Tensor
    logits: Tensor


class _Margins(NamedTuple):
    """The true class's lead over each rival, beyond what the model's rule asks, for some samples.

    Attributes:
        least: While this stays above 0, the rival is not predicted, however the model rounds.
        most: Once this is at most 0, the true class is not predicted.
        rows: Each lead as a combination of the logits, (n, rivals, classes).
        choices: By coordinate, the options of each column that is no number to the model.
        present: Which coordinates are no missing numbers.
    """

    least: Tensor
    most: Tensor
    rows: Tensor
    choices: dict[int, _Choice]
    present: Tensor


class _Layer:
    """A torch model that is one matrix. `slopes` is its logits' change for a move of 1."""

    horizon = math.inf

    def __init__(self, target: TargetModel) -> None:
        self.stack = stack = LayerStack(target)
        if len(stack.layers) > 1:
            raise UnreadableError
        matrix, table = stack.layers[0].matrix, stack.encoder
        self.slopes, self.codes = matrix * stack.scale, {}
        if isinstance(table, TableInputs):
            count = len(table.numeric)
            numeric = self.slopes[:, :count]
            self.slopes = matrix.new_zeros(len(matrix), *stack.domain.shape)
            self.slopes[:, table.numeric] = numeric
            blocks = matrix[:, count:].split([*table.sizes.values()], dim=1) if table.sizes else ()
            for at, block in zip(table.sizes, blocks, strict=True):
                if stack.domain.switch_cost[at]:
                    self.codes[at] = block.T

    def margins(self, x: Tensor, y: Tensor) -> _Margins:
        leads, rows, slack = self.stack.margins(x, y)
        domain, choices = self.stack.domain, {}
        for at, logits in self.codes.items():
            codes, own = torch.arange(len(logits)), x[:, [at]].long()
            costs = torch.where(codes < domain.categories[at], domain.switch_cost[at], math.inf)
            costs = costs.double().where(codes != own, 0)
            choices[at] = _Choice(costs, codes - own, logits - logits[own])
        present = torch.ones_like(x, dtype=torch.bool).flatten(1)
        return _Margins(leads - slack, leads + 6 * slack, rows, choices, present)


class _Weights:
    """A linear model of scikit-learn's, in its own order of classes."""

    def __init__(self, target: Estimator) -> None:
        self.structure = structure = target.structure
        self.order, self.domain = torch.tensor(target.order), target.domain
        self.leads = structure.leads(target.order, target.threshold)
        if not structure.is_linear:
            raise UnreadableError
        self.weights, self.bias = structure.weights
        self.horizon = structure.trace.horizon
        self.slopes = torch.from_numpy(structure.slopes.T @ self.weights).T * self.domain.scale

    def margins(self, x: Tensor, y: Tensor) -> _Margins:
        structure, features, own = self.structure, self.structure.features(x), self.order[y]
        logits = torch.from_numpy(features @ self.weights + self.bias)
        rows = class_differences(own, logits.shape[1])
        leads = (rows @ logits[..., None])[..., 0]

        in_steps = torch.from_numpy(structure.trace.rounding(features) @ np.abs(self.weights))
        in_sample = SAMPLE_ROUNDING * (x / self.domain.scale).abs().double() @ self.slopes.abs().T
        slack = (rows.abs() @ (in_steps + in_sample)[..., None])[..., 0]
        slack += 2e-5 * logits.abs().amax(dim=1, keepdim=True).clamp(min=1)
        rivals = rows.argmin(dim=2)
        possible, certain = (torch.from_numpy(each)[own[:, None], rivals] for each in self.leads)

        present, choices = torch.from_numpy(structure.present(x)), {}
        for at, choice in structure.choices.items():
            weights = self.weights[choice.features]
            added = choice.states @ weights - (features[:, choice.features] @ weights)[:, None]
            # The first option is to stay, which a missing number must.
            moves = (*choice.moves(x, features), added)
            choices[at] = _Choice(*(torch.from_numpy(np.insert(m, 0, 0, axis=1)) for m in moves))
        return _Margins(
            leads + possible - slack, leads + certain + 6 * slack, rows, choices, present
        )
