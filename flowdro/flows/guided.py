"""The guided flow: FlowDRO's blocks, with a velocity that reads the model's gradient."""

import copy
from dataclasses import asdict, replace
from typing import Self, cast

import torch
from torch import Tensor, nn

from flowdro import storage
from flowdro.base.errors import InputError
from flowdro.flows.base import BaseFlow, Design, LabelEmbedding
from flowdro.flows.config import GuidedConfig
from flowdro.flows.guidance import GUIDANCE, Guidance, Point
from flowdro.flows.guided_block import GuidedBlock, best_point
from flowdro.problem.batched import norm, spread
from flowdro.problem.domain import Domain
from flowdro.problem.losses import (
    ClassLoss,
    CrossEntropy,
    Loss,
    LossFunction,
    OwnClassLoss,
    OwnLoss,
    RegressionLoss,
)
from flowdro.problem.model import TorchModel
from flowdro.problem.preflight import repeatable_output


class GuidedFlow(BaseFlow):
    """The map T, block by block. Each sample ends at its visited point of most value − λ‖δ‖².

    A block's optimum has T(x) = x + h∇ℓ(T(x)), so the velocity that FlowDRO learns from x alone is
    the model's own gradient. This flow is given it, and learns how best to use a few of them.

    Attributes:
        target: The model that guides it. It is no submodule, so it is never trained or saved.
        learned_against: A digest of the weights of the model that it was built for.
        stretch: Divides the last block's λ. Calibration sets it.

    References:
        Xu, Lee, Cheng and Xie (2024), Flow-based Distributionally Robust Optimization.

    Example:
        >>> import flowdro
        >>> x, brief = torch.zeros(20, 1), flowdro.GuidedConfig(steps=5)
        >>> worst = flowdro.worst_case(nn.Linear(1, 1), (x, x + 9), radius=0.5, guided=brief)
        >>> round(worst(x, x + 9).abs().mean().item(), 1)
        0.5
    """

    name, format, guided = "guided-flow", storage.GUIDED_FLOW, True

    def __init__(
        self,
        config: GuidedConfig,
        target: TorchModel,
        labels: LabelEmbedding,
        objective: str,
        blocks: int = 1,
    ) -> None:
        super().__init__(target.domain, labels, objective)
        self.config, self.target = config, target
        self.learned_against = target.digest()
        design = (target, labels, objective, config.gradients, config.width)
        self.blocks = nn.ModuleList(GuidedBlock(*design) for _ in range(blocks))

    @classmethod
    def _build(
        cls,
        domain: Domain,
        labels: LabelEmbedding,
        design: Design,
        model: nn.Module | None,
        loss: LossFunction | None,
    ) -> Self:
        if model is None:
            raise InputError(
                "this is a guided flow, which reads a model's gradient. Give the model: "
                "flowdro.load(path, model=model)."
            )
        risk: Loss = CrossEntropy()
        if loss is not None:
            risk = OwnClassLoss(loss) if labels.classes else OwnLoss(loss)
        elif design["regression"]:
            risk = RegressionLoss(*design["regression"])
        config, target = GuidedConfig(**design["guided"]), TorchModel(model, risk, domain)
        flow = cls(config, target, labels, design["objective"], design["blocks"])
        flow.learned_against = design["model"]
        return flow

    def design(self) -> Design:
        loss = self.target.loss
        return super().design() | {
            "guided": asdict(self.config),
            "blocks": len(self.blocks),
            "regression": [loss.power, loss.unit] if isinstance(loss, RegressionLoss) else None,
            "model": self.learned_against,
        }

    @property
    def solver_steps(self) -> int:
        return len(self.blocks) * self.config.gradients

    def guided_by(self, model: nn.Module) -> Self:
        flow = copy.copy(self)
        flow.target = replace(self.target, model=model)
        return flow

    def has_another_model(self) -> bool:
        return self.target.digest() != self.learned_against

    def check_model(self, x: Tensor) -> None:
        outputs = repeatable_output(self.target.model, x)[0].numel()
        if self.labels.classes and max(outputs, 2) != self.labels.width:
            raise InputError(
                f"this guided flow was learned for {self.labels.width} classes, and the model has "
                f"{outputs} outputs. Give it a model of the same classes."
            )

    def block(self, index: int) -> GuidedBlock:
        """One of the blocks."""
        return cast(GuidedBlock, self.blocks[index])

    def guidance(self, index: int, stretch: float = 1.0) -> Guidance:
        """The rules of one block, at its multiplier."""
        block = self.block(index)
        multiplier = block.multiplier
        if index == len(self.blocks) - 1:
            multiplier = multiplier / (stretch * self.stretch).clamp(min=1e-30)
        return GUIDANCE[self.objective](self.target.loss, multiplier, block.scale)

    def forward(self, x: Tensor, y: Tensor, stretch: float = 1.0) -> Tensor:
        for index in range(len(self.blocks)):
            x = self.domain.move(x, self._deltas(index, x, y, stretch)[-1])
        return x

    def entering(self, index: int, x: Tensor, y: Tensor) -> Tensor:
        """Where the blocks before this one take x. It never waits for the device."""
        for earlier in range(index):
            x = self.domain.move(x, self._deltas(earlier, x, y, check=False)[-1])
        return x

    def trajectory(self, x: Tensor, y: Tensor) -> Tensor:
        frames = [x]
        for index in range(len(self.blocks)):
            start = frames[-1]
            frames += [self.domain.move(start, delta) for delta in self._deltas(index, start, y)]
        return torch.stack(frames)

    @torch.no_grad()
    def _deltas(
        self, index: int, x: Tensor, y: Tensor, stretch: float = 1.0, check: bool = True
    ) -> list[Tensor]:
        """The δ after each step, ending at the best. A sample not worth moving stays throughout."""
        guidance, limits = self.guidance(index, stretch), self.domain.limits(x)
        points = self.block(index).trace(self.target, guidance, x, y, check=check).points

        def visit(delta: Tensor) -> Point:
            delta = limits.clamp(delta)
            output = self.target.output(self.domain.move(x, delta))
            score = cast(ClassLoss, guidance.loss).margin(output, y)
            return Point(delta, output, score, points[-1].gradient)

        best = best_point(guidance, [*points, *guidance.finish(points[-1], visit)], y)
        # A `stretch` of 0, as at radius 0, makes λ infinite, and then nothing moves.
        moves = spread((norm(best.delta) > 0) & (stretch * self.stretch > 0), x)
        return [point.delta * moves for point in [*points[1:-1], best]]
