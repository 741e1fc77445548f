"""The best attack that has as many gradients as a guided flow, and learns nothing."""

import itertools
from dataclasses import replace

import torch
from harness import error_within
from settings import Prepared
from torch import Tensor

from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.result import AttackResult
from flowdro.flows.config import FlowConfig, GuidedConfig
from flowdro.problem.budget import Budget
from flowdro.problem.losses import CrossEntropy
from flowdro.training.guided_flow import fit_guided_flow
from flowdro.training.runner import FitRunner

# Whether each step aims afresh at the likeliest class; a change of momentum; and one of shrinkage.
Variant = tuple[bool, float, float]
VARIANTS: list[Variant] = [*itertools.product((True, False), (0, -0.3), (0, 0.2, -0.15))]


class _Margin(CrossEntropy):
    def score(self, output: Tensor, y: Tensor) -> Tensor:
        return self.margin(output, y)


def untrained(
    prepared: Prepared, evaluator: AttackEvaluator, gradients: int, variant: Variant
) -> AttackResult:
    """Each sample's mistake by projections onto the linearised boundary, whatever it costs."""
    retargets, momentum, kept = variant
    target, radius = replace(evaluator.target, loss=_Margin()), prepared.config.budgets[0].radius
    config = GuidedConfig(gradients, width=0, steps=0, batch_size=8, calibration_samples=1)
    problem, runner = replace(prepared.problem, target=target), FitRunner(target.device)
    flow, _ = fit_guided_flow(problem, Budget(radius), FlowConfig(), runner, config=config, seed=0)
    field = flow.block(0).field
    field.last.bias[:2] = torch.tensor([momentum, kept])
    field.classes *= not retargets
    flow.stretch.fill_(1e6)
    return evaluator.measure(lambda rows, x, y: flow(x, y))


def best_variant(prepared: Prepared, gradients: int, samples: int) -> Variant:
    """That of the greatest error on so many validation samples."""
    evaluator, radius = prepared.on_validation(samples), prepared.config.budgets[0].radius

    def harm(variant: Variant) -> tuple[float, float]:
        costs = untrained(prepared, evaluator, gradients, variant).adversarial_costs()
        return error_within(costs, radius), -costs.clamp(max=4 * radius**2).mean().item()

    return max(VARIANTS, key=harm)
