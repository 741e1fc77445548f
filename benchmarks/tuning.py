"""The test error of `flowdro.tune`'s models, beside other ways to spend the same total ε.

    OMP_NUM_THREADS=1 python benchmarks/tuning.py adult --keep runs/tuning

| way | is |
| --- | --- |
| `default` | the call with its defaults |
| `one run` | `candidates=1`, which takes the middle of each of the user's lists of choices |
| `twice as long` | the same with twice the epochs, which is what the best candidate gets in all |
| `tuning` | `candidates=8` |

Each repeat has secret noise of its own. `covered` is the share of the repeats whose interval for
the error holds the test error, and `probability` the mean probability of the last class over its
share of the training rows. `adult` needs UCI's adult.data.gz and adult.test.gz in the folder
`adult` of the data directory.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from harness import hardware, kept, parser_for, read_adult
from torch import nn

import flowdro
from flowdro.base.places import cache_dir
from flowdro.datamodules.core.iteration import drawn
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.partition import joined
from flowdro.datamodules.sources import open_data
from flowdro.privacy.tuning.store import Store

COUNTS = {"default": None, "one run": 1, "twice as long": 1, "tuning": 8}
RANGES = {
    "age": (17, 90),
    "fnlwgt": (0, 1_500_000),
    "education-num": (1, 16),
    "capital-gain": (0, 100_000),
    "capital-loss": (0, 5000),
    "hours-per-week": (1, 99),
}


@dataclass(frozen=True)
class Task:
    """The training and the test records, each with their class names, and `tune`'s arguments."""

    train: tuple[Any, np.ndarray]
    test: tuple[Any, np.ndarray]
    options: dict[str, Any]


class SharedFeatures(Store):
    """These images are public, so their features may stay in the cache."""

    features = cache_dir() / "features"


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


def adult(positives: float | None = None) -> Task:
    """UCI's documentation lists the categories, so they are public."""
    train, test = read_adult()
    columns: dict[str, Any] = {
        name: sorted({*train[name].astype(str)}) for name in train.columns[:-1]
    }
    columns |= {name: {"low": low, "high": high} for name, (low, high) in RANGES.items()}

    def pair(rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        if positives is not None:
            rich, others = rows[rows.income == ">50K"], rows[rows.income != ">50K"]
            count = round(len(others) * positives / (1 - positives))
            rows = pd.concat([rich.sample(count, random_state=0), others]).sort_index()
        return rows.drop(columns="income"), rows.income.to_numpy()

    schema = {"classes": ["<=50K", ">50K"], "columns": columns}
    return Task(pair(train), pair(test), {"schema": schema})


def built_in(
    data: str, trained: int | None = None, tested: int | None = None, **options: Any
) -> Task:
    splits = open_data(DataSource(data))
    classes = np.array(splits.schema.classes)
    parts = drawn(joined(splits.train, splits.val), trained), drawn(splits.test, tested)
    train, test = (part.stored(torch.arange(len(part))) for part in parts)
    options |= {"schema": {"classes": classes}}
    return Task((train[0], classes[train[1]]), (test[0], classes[test[1]]), options)


def own(data: str, model: Callable[..., nn.Module], **space: Any) -> Callable[[], Task]:
    return partial(built_in, data, model=model, space=space)


@dataclass(frozen=True)
class Bench:
    task: Callable[[], Task]
    repeats: int = 1
    ways: tuple[str, ...] = ("default",)


_ALL = ("default", "one run", "twice as long")
_DINO = "timm:vit_small_patch14_dinov2.lvd142m@98"
BENCHES = {
    "adult": Bench(adult, 100),
    "adult-rare": Bench(partial(adult, 0.1), 5),
    "own-mlp": Bench(
        own(
            "mnist", perceptron, epochs=16, activation=["Tanh", "ReLU", "Sigmoid"], depth=[1, 2, 3]
        ),
        5,
        _ALL,
    ),
    "own-cnn": Bench(
        own("mnist", convolutional, epochs=3, activation=["ReLU", "Tanh"], pooling=["Max", "Avg"]),
        3,
        _ALL,
    ),
    "own-tokens": Bench(own("adult", partial(BagOfTokens, 123, 14, 2), epochs=4), 8, _ALL),
    "own-pixels": Bench(own("mnist", partial(BagOfTokens, 784, 100, 10), epochs=4), 3, _ALL),
    "own-colour": Bench(
        own("cifar10", for_colour, epochs=4, activation=["ReLU", "Tanh"], normalised=[False, True]),
        3,
        _ALL,
    ),
    "mnist-scattering": Bench(partial(built_in, "mnist", features="scattering"), 3),
    "cifar10-scattering": Bench(partial(built_in, "cifar10", features="scattering"), 3),
    "cifar10-backbone": Bench(partial(built_in, "cifar10", 6000, 1000, features=_DINO)),
}


def measure(task: Task, way: str, epsilon: float) -> dict[str, float]:
    """One model's test error, how its own estimate fares, and its processor seconds."""
    options = task.options | {"candidates": COUNTS[way]}
    if way == "twice as long":
        options["space"] = options["space"] | {"epochs": 2 * options["space"]["epochs"]}
    started = time.process_time()
    released = flowdro.tune(task.train, epsilon=epsilon, store=SharedFeatures(), **options)
    seconds, (x, names) = time.process_time() - started, task.test
    with warnings.catch_warnings(action="ignore"):
        probabilities = released.predict_proba(x)
    error = float((released.decided(probabilities) != names).mean())
    low, high = released.privacy["estimated_error_interval"]
    share = (task.train[1] == released.classes[-1]).mean()
    return {
        "error": error,
        "covered": float(low <= error <= high),
        "width": high - low,
        "probability": float(probabilities[:, -1].mean() / share),
        "candidates": len(released.privacy["tuning"]["candidates"]),
        "seconds": seconds,
    }


def shortened(task: Task) -> Task:
    """A few records and one epoch, to show that the benchmark runs."""
    (x, y), (test_x, test_y) = task.train, task.test
    options = task.options | {"space": task.options.get("space", {}) | {"epochs": 1}}
    if options.get("features") == _DINO:
        del options["features"]
    return Task((x[:64], y[:64]), (test_x[:8], test_y[:8]), options)


def main(bench: Bench, task: Task, epsilon: float, folder: Path) -> None:
    """Measure whatever `folder` lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for repeat in range(bench.repeats):
        for way in bench.ways:
            path = folder / f"{way}-{epsilon:g}-{repeat}.json"
            rows.append({"way": way} | kept(path, partial(measure, task, way, epsilon)))
    table = (
        pd.DataFrame(rows)
        .groupby("way", sort=False)
        .agg(
            repeats=("error", "size"),
            error=("error", "mean"),
            standard_error=("error", "sem"),
            worst=("error", "max"),
            covered=("covered", "mean"),
            widest=("width", "max"),
            probability=("probability", "mean"),
            candidates=("candidates", "mean"),
            seconds=("seconds", "median"),
        )
    )
    print(f"{hardware(torch.device('cpu'))}\n{table.round(4).to_string()}")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("task", choices=BENCHES)
    parser.add_argument("--epsilon", type=float, default=3)
    parser.add_argument("--repeats", type=int, help="by default, as many as the docs quote")
    parser.add_argument("--ways", nargs="+", choices=COUNTS)
    parser.add_argument("--keep", type=Path, help="a folder for the errors")
    given = parser.parse_args()
    chosen = BENCHES[given.task]
    chosen = replace(
        chosen, repeats=given.repeats or chosen.repeats, ways=given.ways or chosen.ways
    )
    data = chosen.task()
    if given.quick:
        chosen, data = replace(chosen, repeats=1, ways=("default",)), shortened(data)
    with tempfile.TemporaryDirectory() as scratch:
        main(chosen, data, given.epsilon, (given.keep or Path(scratch)) / given.task)
