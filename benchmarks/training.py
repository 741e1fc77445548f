"""What flow training costs: against a bare PyTorch loop, block by block, and as the data grows.

    python benchmarks/training.py

It trains the `mnist` preset's flow against its LeNet. The two take turns, and the median counts.
"""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import torch
import torch.nn.functional as F
from harness import QUICK, hardware, parser_for, preset, verdict

import flowdro
from flowdro.base.progress import ProgressListener
from flowdro.datamodules.core.iteration import drawn
from flowdro.flows.config import FlowConfig
from flowdro.flows.velocity_fields import FIELDS
from flowdro.jobs.attack.run import prepare
from flowdro.models.networks import lenet
from flowdro.problem.budget import Budget
from flowdro.problem.problem import Problem
from flowdro.training.blockwise_flow import fit_flow
from flowdro.training.devices import choose_device
from flowdro.training.runner import FitRunner

CONFIG = preset("mnist", {})


def clock() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


class Laps(ProgressListener):
    """The time from the end of one block to the end of the next, with all that lies between."""

    def __init__(self) -> None:
        self.last, self.seconds = clock(), []

    def end(self, stage: str) -> None:
        self.seconds.append(clock() - self.last)
        self.last = clock()


def block_seconds(problem: Problem, config: FlowConfig) -> list[float]:
    laps = Laps()
    fit_flow(problem, Budget(1.0), config, FitRunner(problem.target.device, listener=laps), seed=0)
    return laps.seconds


def bare_seconds(problem: Problem, config: FlowConfig) -> float:
    """The same field and model in a plain loop, with a fixed penalty and no metrics or clipping."""
    device, model = problem.target.device, problem.target.model
    inputs, labels = problem.train.batch(torch.arange(len(problem.train), device=device))
    kind = FIELDS[config.field]
    field = kind(inputs.shape[1:], 10, config.width or kind.default_width, "silu").to(device)
    contexts = F.pad(F.one_hot(labels, 10).float(), (1, 0))
    optimizer = torch.optim.AdamW(field.parameters(), config.lr, fused=True)
    started = clock()
    for rows in torch.randint(len(inputs), (config.steps, config.batch_size), device=device):
        x = inputs[rows]
        direction, gate = field(x, contexts[rows])
        moved = (x + direction * gate.sigmoid().view(-1, 1, 1, 1) / 14).clamp(0, 1)
        cost = (moved - x).square().sum() / len(x)
        (4 * cost - F.cross_entropy(model(moved), labels[rows])).backward()
        optimizer.step()
        optimizer.zero_grad()
    return clock() - started


def growth(samples: int) -> tuple[float, float, float]:
    """Seconds, peak MB and the data's MB, for one epoch of `worst_case` in a process of its own."""
    torch.manual_seed(0)
    model = lenet([1, 28, 28], 10).to(memory_format=torch.channels_last)
    x, y = torch.rand(samples, 1, 28, 28), torch.randint(10, (samples,))
    for data, epochs in (((x[:256], y[:256]), 2), ((x, y), 1)):
        started = clock()
        flow = replace(CONFIG.flow, epochs=epochs)
        flowdro.worst_case(model, data, radius=1.0, bounds=(0, 1), flow=flow)
    seconds, peak = clock() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), x.nbytes / 1e6


def main() -> None:
    quick = parser_for(__doc__).parse_args().quick
    steps, count, sizes = (3, 1, (200, 400)) if quick else (150, 5, (8_000, 80_000))
    # A child inherits its parent's peak memory, so these come before the parent has grown.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        small, large = pool.map(growth, sizes)
    device = choose_device()
    print(hardware(device))
    for size, (seconds, peak, data) in zip(sizes, (small, large), strict=True):
        print(
            f"{size:,} samples: {seconds:.1f} s, {peak:.0f} MB at the peak, {data:.0f} MB of data"
        )
    verdict("time, with ten times the samples", large[0] / small[0], most=11)
    verdict(
        "memory added over data added", (large[1] - small[1]) / (large[2] - small[2]), most=1.25
    )

    problem = prepare(preset("mnist", QUICK) if quick else CONFIG, FitRunner(device))
    problem, config = (
        replace(problem, val=drawn(problem.val, 64)),
        replace(CONFIG.flow, steps=steps),
    )
    turns = [
        (block_seconds(problem, config)[0], bare_seconds(problem, config)) for _ in range(count)
    ]
    ours, bare = (
        steps * config.batch_size / statistics.median(each) for each in zip(*turns, strict=True)
    )
    print(f"samples a second: {ours:,.0f} in flowdro, {bare:,.0f} in the bare loop")
    verdict("speed over the bare loop's", ours / bare, least=0.85)

    # A later block first carries the data through the one before, which ten epochs amortise.
    few = replace(problem, train=drawn(problem.train, steps * config.batch_size // 10))
    laps = [block_seconds(few, replace(config, blocks=3)) for _ in range(3)]
    verdict("third block over the first", statistics.median(c / a for a, _, c in laps), most=1.15)


if __name__ == "__main__":
    main()
