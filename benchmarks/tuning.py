"""The test error of `flowdro tune`'s models, beside other ways to spend the same total ε.

    OMP_NUM_THREADS=1 python benchmarks/tuning.py adult --keep runs/tuning

| way | is |
| --- | --- |
| `tune` | the command with its defaults |
| `one run` | `--candidates 1`, which takes the middle of each of the user's lists of choices |
| `twice as long` | the same with twice the epochs, which is what the best candidate gets in all |
| `any choice` | one run with each combination of those choices, since a list's order is arbitrary |
| `selection` | `--candidates 8`, or what `tune` does where it selects |
| `composition` | exactly 8 such candidates, whose costs add; the best trains on as it does there |

Each repeat has secret noise of its own. `adult` needs UCI's adult.data.gz and adult.test.gz in the
folder `adult` of the data directory.
"""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import yaml
from harness import hardware, kept, parser_for, read_adult
from torch import nn

import flowdro
from flowdro.base.progress import ProgressListener
from flowdro.datamodules.core.iteration import drawn
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.sources import open_data
from flowdro.jobs.tune import plan
from flowdro.jobs.tune.config import TuneConfig
from flowdro.jobs.tune.submit import tune
from flowdro.privacy.dp.selection import Selection
from flowdro.settings.parsing import build_config

COUNTS = {"tune": None, "one run": 1, "twice as long": 1, "selection": 8, "composition": 8}
RANGES = {
    "age": (17, 90),
    "fnlwgt": (0, 1_500_000),
    "education-num": (1, 16),
    "capital-gain": (0, 100_000),
    "capital-loss": (0, 5000),
    "hours-per-week": (1, 99),
}
# The flags of `tune`, the test records and their class names.
Task = tuple[dict[str, Any], Any, np.ndarray]


def perceptron(activation: str, depth: int) -> nn.Module:
    """A user's own network for MNIST, of which she does not know the best form."""
    layers = [nn.Flatten(), nn.Linear(784, 16)]
    for width in [16] * (depth - 1) + [10]:
        layers += [getattr(nn, activation)(), nn.Linear(16, width)]
    return nn.Sequential(*layers)


def convolutional(activation: str, pooling: str) -> nn.Module:
    """Another such network."""
    act, pool = getattr(nn, activation), getattr(nn, f"{pooling}Pool2d")
    layers = [nn.Conv2d(1, 8, 6, 2), act(), pool(2), nn.Conv2d(8, 16, 3), act()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 10))


def for_colour(activation: str, normalised: bool) -> nn.Module:
    """One for CIFAR-10."""
    layers = [nn.Conv2d(3, 16, 4, 4), *[nn.GroupNorm(4, 16)] * normalised]
    layers += [getattr(nn, activation)(), nn.AvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(256, 10))


class BagOfTokens(nn.Module):
    """One that reads a sample as it would a short text, whose words are its greatest features."""

    def __init__(self, words: int, length: int, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words + 1, 16, padding_idx=0)
        self.length, self.head = length, nn.Linear(16, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values, words = x.flatten(1).topk(self.length)
        return self.head(self.embedding((words + 1) * (values > 0)).mean(dim=1))


def adult(folder: Path) -> Task:
    """From a CSV file. UCI's documentation lists the categories, so they are public."""
    train, test = read_adult()
    train.to_csv(folder / "adult.csv", index=False)
    columns: dict[str, Any] = {
        name: sorted({*train[name].astype(str)}) for name in train.columns[:-1]
    }
    columns |= {name: {"low": low, "high": high} for name, (low, high) in RANGES.items()}
    schema = {"classes": ["<=50K", ">50K"], "columns": columns}
    (folder / "schema.yaml").write_text(yaml.safe_dump(schema))
    flags = {"data": folder / "adult.csv", "label": "income", "schema": folder / "schema.yaml"}
    return flags, test, test["income"].to_numpy()


def built_in(data: str, tested: int | None, folder: Path, **flags: Any) -> Task:
    splits = open_data(DataSource(data))
    test = drawn(splits.test, tested)
    x, y = test.batch(torch.arange(len(test)))
    return {"data": data, **flags}, x, np.array(splits.schema.classes)[y]


_MLP = {
    "model": f"{Path(__file__).resolve()}:perceptron",
    "space.custom": {"activation": ["Tanh", "ReLU", "Sigmoid"], "depth": [1, 2, 3]},
    "space.epochs": 16,
}
_TOKENS = {"model": f"{Path(__file__).resolve()}:BagOfTokens", "space.epochs": 4}
_ROW_TOKENS = _TOKENS | {"model_args": {"words": 123, "length": 14, "classes": 2}}
_PIXEL_TOKENS = _TOKENS | {"model_args": {"words": 784, "length": 100, "classes": 10}}
_CNN = {
    "model": f"{Path(__file__).resolve()}:convolutional",
    "space.custom": {"activation": ["ReLU", "Tanh"], "pooling": ["Max", "Avg"]},
    "space.epochs": 3,
}
_COLOUR = {
    "model": f"{Path(__file__).resolve()}:for_colour",
    "space.custom": {"activation": ["ReLU", "Tanh"], "normalised": [False, True]},
    "space.epochs": 4,
}


@dataclass(frozen=True)
class Bench:
    task: Callable[[Path], Task]
    epsilons: tuple[float, ...] = (3,)
    repeats: int = 1
    others: int = 0


BENCHES = {
    "adult": Bench(adult, (3, 1), repeats=20, others=4),
    "own-mlp": Bench(partial(built_in, "mnist", None, **_MLP), repeats=5, others=5),
    "own-cnn": Bench(partial(built_in, "mnist", None, **_CNN), repeats=5, others=5),
    "own-tokens": Bench(partial(built_in, "adult", None, **_ROW_TOKENS), repeats=8, others=8),
    "own-pixels": Bench(partial(built_in, "mnist", None, **_PIXEL_TOKENS), repeats=8, others=8),
    "own-colour": Bench(partial(built_in, "cifar10", None, **_COLOUR), repeats=8, others=8),
    "mnist-scattering": Bench(partial(built_in, "mnist", None, features="scattering")),
    "cifar10-scattering": Bench(partial(built_in, "cifar10", None, features="scattering"), (3,), 3),
    "cifar10-backbone": Bench(
        partial(
            built_in,
            "cifar10",
            1000,
            features="timm:vit_small_patch14_dinov2.lvd142m@98",
            max_samples=6000,
        )
    ),
}


class Composition(Selection):
    """A fixed count, in which every candidate is paid for in full."""

    @cached_property
    def _curve(self) -> dict[float, float]:
        return {order: self.mean * self.rho * order for order in self.orders}

    def draw_count(self, rng: np.random.Generator) -> int:
        return round(self.mean)


def measure(task: Task, way: str, epsilon: float, quick: bool) -> dict[str, float]:
    """One model's test error, its processor seconds, and whether it was selected."""
    (flags, x, names), started = task, time.process_time()
    flags = flags | {"candidates": COUNTS.get(way, 1)}
    if way == "twice as long":
        flags["space.epochs"] *= 2
    if quick:
        flags |= {"max_samples": 64, "space.epochs": 1, "space.lot_size": 32}
        flags |= {"features": None} if "timm" in flags.get("features", "") else {}
        x, names = x[:8], names[:8]
    law = Composition if way == "composition" else Selection
    with tempfile.TemporaryDirectory() as folder, patch.object(plan, "Selection", law):
        flags |= {"epsilon": epsilon, "out": Path(folder, "model")}
        texts = {k: os.fspath(v) if isinstance(v, Path) else v for k, v in flags.items()}
        tune(build_config(TuneConfig, {}, texts), ProgressListener())
        seconds, released = time.process_time() - started, flowdro.load_release(flags["out"])
    error = float((released.predict(x) != names).mean())
    return {
        "error": error,
        "seconds": seconds,
        "selected": "selection" in released.privacy["tuning"],
    }


def each_choice(task: Task) -> Iterator[Task]:
    """The task with its network's form fixed, in each way that the user has listed."""
    flags, *test = task
    if choices := flags.get("space.custom"):
        for values in product(*choices.values()):
            yield flags | {"space.custom": dict(zip(choices, values, strict=True))}, *test


def main(bench: Bench, folder: Path, quick: bool) -> None:
    """Measure whatever `folder` lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    task, rows = bench.task(folder), []

    def add(task: Task, way: str, epsilon: float, index: int) -> None:
        work = partial(measure, task, way, epsilon, quick)
        found = kept(folder / f"{way}-{epsilon}-{index}.json", work)
        rows.append({"ε": epsilon, "way": way} | found)

    for epsilon in bench.epsilons:
        for way in COUNTS:
            # Where `tune` itself takes a way, its repeats are that way's too.
            taken = {row["selected"] for row in rows if (row["way"], row["ε"]) == ("tune", epsilon)}
            if way == ("selection" if True in taken else "one run"):
                continue
            if way == "twice as long" and "space.epochs" not in task[0]:
                continue
            for repeat in range(bench.repeats if way == "tune" else bench.others):
                add(task, way, epsilon, repeat)
        for index, chosen in enumerate(each_choice(task) if bench.others else ()):
            add(chosen, "any choice", epsilon, index)
    table = (
        pd.DataFrame(rows)
        .groupby(["ε", "way"], sort=False)
        .agg(
            repeats=("error", "size"),
            error=("error", "mean"),
            standard_error=("error", "sem"),
            nine_in_ten=("error", lambda errors: sorted(errors)[math.ceil(0.9 * len(errors)) - 1]),
            longest_seconds=("seconds", "max"),
            selected=("selected", "mean"),
        )
    )
    print(f"{hardware(torch.device('cpu'))}\n{table.round(4)}")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("task", choices=BENCHES)
    parser.add_argument("--keep", type=Path, help="a folder for the errors")
    given = parser.parse_args()
    chosen = BENCHES[given.task]
    chosen = replace(chosen, epsilons=(3,), repeats=1, others=0) if given.quick else chosen
    with tempfile.TemporaryDirectory() as scratch:
        main(chosen, (given.keep or Path(scratch)) / given.task, given.quick)
