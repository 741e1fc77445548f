"""Training of one block of a guided flow against a frozen model."""

from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from flowdro.flows.guided import GuidedFlow
from flowdro.flows.guided_block import best_point
from flowdro.lightning_modules.base import BaseModule, risk_metrics
from flowdro.problem.constraints import Constraint


class GuidedFlowBlock(BaseModule):
    """Trains each solver step on the point that it reaches, as Algorithm 1 does each block."""

    def __init__(self, flow: GuidedFlow, index: int, constraint: Constraint) -> None:
        super().__init__(risk_metrics(flow.target.loss), flow.config.lr)
        self.flow, self.index, self.constraint = flow, index, constraint
        flow.requires_grad_(False).block(index).requires_grad_(True)

    def trainable(self) -> Iterable[nn.Parameter]:
        return self.flow.block(self.index).parameters()

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        flow, block, (x, y) = self.flow, self.flow.block(self.index), batch
        start = flow.entering(self.index, x, y)
        block.multiplier.copy_(self.constraint.multiplier)
        guidance = flow.guidance(self.index)
        trace = block.trace(flow.target, guidance, start, y, mode="learn")
        best, loss = best_point(guidance, trace.points, y), flow.target.loss
        cost = flow.domain.cost(x, flow.domain.move(start, best.delta))
        self.constraint.update(self.averaged(cost.mean()))
        self.record(cost=cost, **loss.readings(best.output, y))
        return trace.loss(guidance, y)

    def readings(self) -> dict[str, Tensor]:
        return super().readings() | self.constraint.readings()
