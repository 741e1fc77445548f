"""Training a guided flow block by block, and calibrating it on held-out data."""

import time
from dataclasses import replace

import torch

from flowdro import storage
from flowdro.datamodules.core.iteration import drawn, examples, fitting_batch_size, in_order
from flowdro.datamodules.core.samples import Samples
from flowdro.flows.base import labels_for
from flowdro.flows.config import FlowConfig, GuidedConfig
from flowdro.flows.guidance import guided_constraints, typical_slope
from flowdro.flows.guided import GuidedFlow
from flowdro.lightning_modules.guided_block import GuidedFlowBlock
from flowdro.problem.allocation import nearest_within
from flowdro.problem.budget import Budget
from flowdro.problem.losses import RegressionLoss, for_training
from flowdro.problem.problem import Problem
from flowdro.training.batches import Batches
from flowdro.training.calibration import calibrate
from flowdro.training.isolation import seeded
from flowdro.training.runner import FitRunner


def fit_guided_flow(
    problem: Problem,
    budget: Budget,
    shared: FlowConfig,
    runner: FitRunner,
    *,
    config: GuidedConfig,
    seed: int,
    name: str = "guided-flow",
) -> tuple[GuidedFlow, float]:
    """The trained and calibrated flow, and the seconds that it took. `name` prefixes its stages.

    Of the `shared` settings it takes the number of blocks, and by default the number of steps.
    """
    target, objective, device = problem.network, problem.objective, runner.device
    x, y = examples(problem.train, config.batch_size, device)
    loss = for_training(target.loss, y)
    target = replace(target, loss=loss)
    if isinstance(loss, RegressionLoss):
        budget = replace(
            budget, penalties=tuple(h * loss.unit**loss.power for h in budget.penalties)
        )
    with seeded(seed, device):
        labels = labels_for(target, x[:2], y[:2])
        flow = GuidedFlow(config, target, labels, objective.name, shared.blocks).to(device)
    if budget.radius == 0:
        flow.stretch.zero_()
        return flow.requires_grad_(False), 0.0

    slope, counts_errors = typical_slope(target, x, y), objective.name == "error"
    constraints = guided_constraints(budget, shared.blocks, objective.name, slope)
    steps = min((shared.steps + 1) // 2, 500) if config.steps is None else config.steps
    size, seconds = fitting_batch_size(problem.train, config.batch_size), 0.0
    for index, constraint in enumerate(constraints):
        block = flow.block(index)
        block.adapt(constraint.multiplier, constraints[0].distance, slope)
        if steps:
            module = GuidedFlowBlock(flow, index, constraint)
            batches = Batches(problem.train, size, steps, seed * shared.blocks + index)
            stage, hot = f"{name}-block{index + 1}", [target.model]
            seconds += runner.fit(stage, module, batches, trained=block, hot=hot)

    flow.requires_grad_(False).zero_grad()
    if budget.radius is None:
        return flow, seconds
    # Calibration takes many gradients, so a run that goes on does not repeat it.
    path = runner.folder and runner.folder / f"{name}-calibration.safetensors"
    if path and runner.distributed.share(path.exists):
        stored, facts = runner.distributed.share(lambda: storage.FITTED_WEIGHTS.read_tensors(path))
        flow.stretch.copy_(stored["stretch"])
        return flow, seconds + facts["seconds"]
    started, val = time.perf_counter(), drawn(problem.val, config.calibration_samples)
    if counts_errors and shared.blocks == 1:
        _allocate_budget(flow, val, budget.radius)
    else:
        calibrate(flow, flow.stretch, flow.domain, val, budget.radius, tolerance=0.01)
    facts = {"seconds": time.perf_counter() - started}
    if path and runner.distributed.is_rank_zero:
        storage.FITTED_WEIGHTS.write_tensors(path, {"stretch": flow.stretch}, facts)
    return flow, seconds + facts["seconds"]


def _allocate_budget(flow: GuidedFlow, samples: Samples, radius: float) -> None:
    """Set λ by one pass: it decides which samples move, and not where their errors lie."""
    flow.stretch.copy_(flow.block(0).multiplier * (30 * radius) ** 2)
    batches = in_order(samples, fitting_batch_size(samples, 250), flow.stretch.device)
    costs = torch.cat([flow.domain.cost(x, flow(x, y)).cpu() for _, x, y in batches]).sort().values
    count = int(nearest_within(costs, radius).sum())
    furthest = costs[count].item() if count < len(costs) else 4 * max(costs[-1].item(), radius**2)
    flow.stretch.copy_(flow.block(0).multiplier * furthest)
