"""Learning a worst-case flow block by block, and calibrating it on held-out data."""

import math
import time
from dataclasses import dataclass

import torch

from flowdro.base.errors import InputError, RunError
from flowdro.datamodules.samples import Samples
from flowdro.lightning_modules.flow_block import FlowBlock
from flowdro.training.batches import Batches, examples, fitting_batch_size, in_order, steps_for
from flowdro.training.carried import Carried
from flowdro.training.isolation import seeded
from flowdro.training.workshop import Workshop
from flowdro.transport.config import Budget, FlowConfig
from flowdro.transport.constraints import Constraint, Penalty, Radius
from flowdro.transport.flow import Flow, Labels, labels_for
from flowdro.transport.matching import match
from flowdro.transport.objectives import Objective
from flowdro.transport.probe import typical_slope
from flowdro.transport.spaces import Space
from flowdro.transport.target import Target
from flowdro.transport.wrm import runs_away


@dataclass(frozen=True)
class Problem:
    """What to attack, with which data, and in which space."""

    target: Target
    objective: Objective
    space: Space
    train: Samples
    val: Samples

    def check(self, budget: Budget) -> None:
        """Refuse a budget for which there is no worst case to find."""
        if budget.radius is not None:
            least = self.reconstruction_distance()
            if budget.radius < least:
                raise InputError(
                    f"plain decoding alone moves the data by {least:.3g}, which is more than the "
                    f"radius {budget.radius:g}. Raise the radius, or turn off plain_decoding."
                )
        elif not self.target.domain.bounded:
            x, y = (part.to(self.target.device) for part in examples(self.train, 32))
            h = max(budget.penalties)
            if runs_away(self.target, self.objective, x, y, price=1 / (2 * h)):
                raise InputError(
                    f"at penalty {h:g} the loss grows faster than the price of distance, so there "
                    "is no worst case: the data would move without end. Lower the penalty, give "
                    "bounds, or use a radius."
                )

    @torch.no_grad()
    def reconstruction_distance(self) -> float:
        """How far the validation data moves with no flow at all: 0 unless decoding is plain."""
        domain, total = self.target.domain, 0.0
        for _, x, _ in in_order(self.val, fitting_batch_size(self.val, 1024), self.target.device):
            standard = domain.standardise(x)
            state = self.space.encode(standard)
            shift = self.space.shift(standard, state, torch.zeros_like(state))
            if shift.any():
                total += domain.cost(x, domain.move(x, shift)).sum().item()
        return math.sqrt(total / len(self.val))


def fit_flow(
    problem: Problem,
    budget: Budget,
    config: FlowConfig,
    workshop: Workshop,
    *,
    seed: int,
    name: str = "flow",
) -> tuple[Flow, float]:
    """The trained and calibrated flow, and the seconds that it took. `name` prefixes its stages."""
    target, device = problem.target, workshop.device
    x, y = (part.to(device) for part in examples(problem.train, 2048))
    labels = labels_for(target, x[:2], y[:2]) if config.conditioned else Labels(0, classes=False)
    with seeded(seed, device):
        flow = Flow(config, target.domain, problem.space, labels, problem.objective.name).to(device)
    if budget.radius == 0:
        return flow.requires_grad_(False), 0.0

    few = config.batch_size
    slope = typical_slope(target, problem.objective, x[:few], y[:few])
    constraints = _constraints(budget, config.blocks, slope)
    flow.adapt(x, y, [constraint.distance for constraint in constraints])
    steps = config.steps
    if config.epochs is not None:
        steps = steps_for(config.epochs, len(problem.train), config.batch_size)

    carried, seconds = Carried(problem.train, flow), 0.0
    for index, constraint in enumerate(constraints):
        started = time.perf_counter()
        carried.reach(index)
        seconds += time.perf_counter() - started
        module = FlowBlock(flow, index, target, problem.objective, constraint)
        batches = Batches(carried, config.batch_size, steps, seed * config.blocks + index)
        block = flow.block(index)
        hot = [block.field, target.model]
        seconds += workshop.fit(f"{name}-block{index + 1}", module, batches, trained=block, hot=hot)
        # Lightning leaves what it has trained on the CPU.
        flow.to(device)

    started = time.perf_counter()
    flow.requires_grad_(False).zero_grad()
    if budget.radius is not None:
        calibrate(flow, problem.val, budget.radius)
    return flow, seconds + time.perf_counter() - started


@torch.no_grad()
def calibrate(flow: Flow, samples: Samples, radius: float) -> None:
    """Set the flow's stretch so that it moves `samples` by `radius`, or as nearly as it can."""
    size, device = fitting_batch_size(samples, 1024), flow.stretch.device

    def distance(stretch: float) -> float:
        flow.stretch.fill_(stretch)
        batches = in_order(samples, size, device)
        cost = sum(flow.domain.cost(x, flow(x, y)).sum().item() for _, x, y in batches)
        if not math.isfinite(cost):
            raise RunError("the flow diverges on the validation data. Lower the learning rate.")
        return math.sqrt(cost / len(samples))

    flow.stretch.fill_(match(distance, radius, guess=1.0, tolerance=1e-3, attempts=10))


def _constraints(budget: Budget, blocks: int, slope: float) -> list[Constraint]:
    if budget.radius is not None:
        return [Radius(budget.radius * (index + 1) / blocks, slope) for index in range(blocks)]
    penalties = budget.penalties * blocks if len(budget.penalties) == 1 else budget.penalties
    return [Penalty(h, slope) for h in penalties]
