"""Our attacks against Foolbox's DDN and FMN on MNIST: at full strength, and by their gradients.

    OMP_NUM_THREADS=1 python benchmarks/peers.py strength --weights DEFENDED.safetensors ...
    OMP_NUM_THREADS=1 python benchmarks/peers.py gradients --figure gradients.png

Every attack gives each sample's nearest mistake, of which the budget buys the cheapest. Only PGD
moves all samples equally far.
"""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import foolbox
import pandas as pd
import torch
from attacks import guided
from harness import error_within, hardware, harm, parser_for, verdict
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from settings import SETTINGS, Prepared
from torch import Tensor
from untrained import best_variant, untrained

from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.pgd import run_pgd
from flowdro.attacks.refine import Refinement
from flowdro.reporting.style import line_styles, new_figure, render

PEERS = {"DDN": foolbox.attacks.DDNAttack, "FMN": foolbox.attacks.L2FMNAttack}
GRADIENTS = (1, 2, 5, 10, 30, 100)
# Foolbox's defaults suit long runs, so for short ones the first step is chosen on validation data.
SHORT_RUNS = {
    "DDN": [{"init_epsilon": size, "gamma": rate} for size in (1, 2) for rate in (0.05, 0.2)],
    "FMN": [{"max_stepsize": size, "gamma": rate} for size in (1, 5) for rate in (0.05, 0.3)],
}


def peer_costs(evaluator: AttackEvaluator, name: str, steps: int, **options: float) -> Tensor:
    """Each sample's squared distance to the adversarial example that the peer finds."""
    target = evaluator.target
    model = foolbox.PyTorchModel(target.model, bounds=(0, 1), device=target.device)

    @torch.enable_grad()
    def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
        return PEERS[name](steps=steps, **options).run(model, x, y).detach()

    found = evaluator.measure(move).adversarial_costs()
    return found.minimum(evaluator.clean().adversarial_costs())


def strength(weights: Sequence[Path], samples: int, quick: bool) -> None:
    """What 1,000 steps of each peer add to `refine`, on the plain model and on the others."""
    rows, setting = {}, replace(SETTINGS["mnist"], samples=samples)
    for path in [None, *weights]:
        evaluator = (
            Prepared.of(setting.config(quick, weights=path or "null")).aimed_at("error").evaluator
        )
        started = time.process_time()
        ours = Refinement().run(evaluator, 1.0).adversarial_costs()
        between = time.process_time()
        theirs = torch.minimum(
            *(peer_costs(evaluator, name, 2 if quick else 1000) for name in PEERS)
        )
        costs = {"refine": ours, "DDN and FMN": theirs, "all": ours.minimum(theirs)}
        row = {name: 100 - 100 * error_within(each, 1.0) for name, each in costs.items()}
        share = (between - started) / (time.process_time() - between)
        rows[path.stem if path else "plain"] = row | {"time": share}
    table = pd.DataFrame(rows).T
    print(f"Accuracy in % of {len(ours)} samples, and our time over theirs\n{table.round(2)}")
    verdict("most points that the peers add", (table["refine"] - table["all"]).max(), most=0.3)
    verdict("greatest time over theirs", table["time"].max(), most=0.2)


def by_gradients(samples: int, quick: bool) -> pd.DataFrame:
    """The accuracy that each attack leaves with each number of gradients."""
    prepared = Prepared.of(replace(SETTINGS["mnist"], samples=samples).config(quick))
    prepared, rows = prepared.aimed_at("error"), {}
    evaluator, held_out = prepared.evaluator, prepared.on_validation(4 if quick else 100)
    for count in GRADIENTS[:1] if quick else GRADIENTS:
        # Every training takes about as many gradients. Long runs keep the settings of ten steps.
        steps = 1 if quick else min(1500 // (count + 1), 300)
        if count <= 10:
            variant = best_variant(prepared, count, len(held_out.samples))
            tuned = {
                name: max(
                    options, key=lambda o: error_within(peer_costs(held_out, name, count, **o), 1)
                )
                for name, options in SHORT_RUNS.items()
            }
        with tempfile.TemporaryDirectory() as folder:
            flow, _ = guided(prepared, 0, Path(folder), gradients=count, steps=steps)
        costs = {
            "guided flow": evaluator.measure(lambda rows, x, y: flow(x, y)).adversarial_costs(),  # noqa: B023
            "untrained": untrained(prepared, evaluator, count, variant).adversarial_costs(),
            **{name: peer_costs(evaluator, name, count, **tuned[name]) for name in PEERS},
        }
        pgd = run_pgd(replace(evaluator, config=replace(evaluator.config, steps=count)), 1.0)
        rows[count] = {name: 1 - error_within(each, 1.0) for name, each in costs.items()}
        rows[count]["PGD-ℓ2"] = 1 - harm(pgd, "error")
    return pd.DataFrame(rows).T


def draw(table: pd.DataFrame) -> Figure:
    """Each attack's curve."""
    figure = new_figure(6, 3.2)
    axes = figure.subplots()
    for name, style in zip(table, line_styles(), strict=False):
        axes.semilogx(table.index, table[name], style, ms=4, label=name)
    axes.set(xlabel="gradients for each sample", ylabel="accuracy left at radius 1", ylim=(0, 1))
    axes.set_xticks(table.index, map(str, table.index))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper")
    return figure


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("what", choices=["strength", "gradients"])
    parser.add_argument("--samples", type=int, default=300, help="how many test samples to attack")
    parser.add_argument("--weights", type=Path, nargs="*", default=[], help="defended LeNets")
    parser.add_argument("--figure", type=Path, help="where to draw the curves")
    chosen = parser.parse_args()
    print(hardware(torch.device("cpu")))
    if chosen.what == "strength":
        strength(chosen.weights, chosen.samples, chosen.quick)
    else:
        print((curves := by_gradients(chosen.samples, chosen.quick)).round(3))
        if chosen.figure:
            chosen.figure.write_bytes(render(lambda: draw(curves))[0])
