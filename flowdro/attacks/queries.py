"""What can be learned of a model by asking it for predictions, many rows at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from flowdro.problem.domain import Domain
from flowdro.problem.losses import Loss, Score
from flowdro.problem.model import TargetModel

# One call gets at most so many values, and so many rows.
_CALL_VALUES, _CALL_ROWS = 1 << 22, 1 << 16


def queried(target: TargetModel, x: Tensor) -> Tensor:
    """The outputs for any number of samples."""
    size = min(max(_CALL_VALUES // target.domain.scale.numel(), 2), _CALL_ROWS)
    return torch.cat([target.output(part) for part in x.split(size)])


@dataclass(frozen=True)
class FiniteDifferences(TargetModel):
    """A model whose gradient is estimated by a `step` along each coordinate that may move."""

    inner: TargetModel
    step: float
    loss: Loss
    domain: Domain
    differentiable: bool = True

    def output(self, x: Tensor) -> Tensor:
        return self.inner.output(x)

    def final_output(self, x: Tensor) -> Tensor:
        return self.inner.final_output(x)

    def scores(self, x: Tensor) -> Tensor:
        return self.inner.scores(x)

    @property
    def gives_probabilities(self) -> bool:
        return self.inner.gives_probabilities

    @torch.no_grad()
    def value_and_grad(
        self, x: Tensor, delta: Tensor, score: Score, *, check: bool = True
    ) -> tuple[Tensor, Tensor]:
        domain, moved = self.domain, self.domain.move(x, delta)
        output, (low, high) = self.output(moved), domain.limits(x)
        here = domain.delta(x, moved)
        step = (domain.integer / domain.scale).clamp(min=self.step)
        step = torch.where(high - here >= (here - low).clamp(max=step), step, -step)
        stepped = domain.move(x, here + step).flatten(1)
        lengths = domain.delta(moved, stepped.view_as(x)).flatten(1)

        gradient, before = torch.zeros_like(lengths), score(output)
        free = (~domain.frozen).flatten().nonzero()[:, 0]
        for some in free.split(max(_CALL_VALUES // moved.numel(), 1)):
            probes = moved.flatten(1).repeat(len(some), 1, 1)
            probes[torch.arange(len(some), device=x.device), :, some] = stepped[:, some].T
            outputs = queried(self.inner, probes.view(-1, *domain.shape)).split(len(x))
            gradient[:, some] = torch.stack([score(each) - before for each in outputs], dim=1)
        return output, (gradient / lengths).nan_to_num(0, 0, 0).view_as(x)
