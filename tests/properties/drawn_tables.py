"""Small seeded tables, with the types, gaps and spellings that people's own have."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

TRAIN, TEST = 90, 9
NUMBERS = ("float64", "float32", "int64", "Int64", "amount", "time")
CATEGORIES = (
    ["north", "east", "south"],
    [" north", " east", " south"],
    ["NA", "EU", "AS"],
    ["+ve", "-ve", "weak"],
    ["a", "A", "é"],
    ["01", "1", "x1"],
    [*"abcdefghij"],
)
LABELS = (
    [0, 1, 2],
    [1, 2, 3],
    [-1, 1, 5],
    [9, 10, 11],
    [0.0, 1.0, 2.0],
    ["no", "yes", "maybe"],
    ["accepted", "Fraud", "review"],
    [" <=50K", " >50K", " ?!"],
    [False, True],
)


def pick(rng, options):
    return options[rng.integers(len(options))]


@dataclass
class Table:
    """The numbers `a` and `b`, perhaps the category `c` and the flag `f`, and the label `y`."""

    train: pd.DataFrame
    test: pd.DataFrame
    classes: int


def draw_table(rng) -> Table:
    """`classes` is 0 for a regression. The test rows show every class."""
    count = TRAIN + TEST
    a, b = rng.normal(size=(2, count))
    signal = a + pick(rng, [0.5, -1]) * b + pick(rng, [0, 1]) * a * b + 0.3 * rng.normal(size=count)
    columns = {"a": _numbers(rng, a), "b": _numbers(rng, b)}
    if rng.random() < 0.7:
        levels = pick(rng, CATEGORIES)
        codes = np.arange(count) % len(levels)
        # The test rows may lack a category.
        codes[TRAIN:] = np.maximum(codes[TRAIN:], rng.integers(2))
        columns["c"] = pd.Series(np.array(levels)[codes]).astype(
            pick(rng, [object, str, "category"])
        )
        signal += codes % 3 - 1
    if rng.random() < 0.3:
        flags = rng.random(count) < 0.3
        columns["f"] = flags.astype(pick(rng, [bool, int]))
        signal += flags

    classes = pick(rng, [2, 2, 2, 3, 0])
    if classes:
        names = pick(rng, [names for names in LABELS if len(names) >= classes])
        y = np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))
        y[TRAIN : TRAIN + classes] = range(classes)
        columns["y"] = np.array(names)[y]
    else:
        columns["y"] = pick(rng, [np.abs(signal).round(3), np.abs(signal).round().astype(int)])
    frame = pd.DataFrame(columns)
    frame = frame[rng.permutation(frame.columns)]
    return Table(frame[:TRAIN], frame[TRAIN:], classes)


def _numbers(rng, values):
    kind = pick(rng, NUMBERS)
    if kind in ("int64", "Int64"):
        column = pd.Series((4 * values).round()).astype(kind)
    elif kind == "amount":
        column = pd.Series((100 * values + 40).clip(min=0).round(2))
    elif kind == "time":
        column = pd.Series((1.7e9 + 3e5 * values).round(1))
    else:
        column = pd.Series(values.round(3)).astype(kind)
    has_gaps = kind != "int64" and rng.random() < 0.3
    return column.mask(rng.random(len(column)) < 0.15) if has_gaps else column
