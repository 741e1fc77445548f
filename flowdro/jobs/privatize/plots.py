"""Choosing what the figures of `privatize` show, and captioning them."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from flowdro.jobs.privatize.report import MechanismResult
from flowdro.problem.problem import Problem
from flowdro.reporting.figures import mechanisms
from flowdro.reporting.gallery import Row, as_pixels, gallery
from flowdro.reporting.style import Plot, short

_COLUMNS, _MOST_RADII = 8, 4


def plots(
    problem: Problem, results: Sequence[MechanismResult], table: pd.DataFrame
) -> Iterator[Plot]:
    """Every figure that suits the data."""
    caption = (
        "Type-I and type-II errors, averaged over the classes, with standard errors. Higher is "
        "more private, up to the dotted line of a blind guess. Above: the fixed classifier, as in "
        "the paper. Below: the best retrained adversary, which is the one that counts."
    )
    classes = len(problem.schema.classes or ())
    yield "errors", caption, partial(mechanisms.errors, table, classes)
    if problem.schema.kind == "image":
        caption = (
            "The first test samples as each mechanism releases them at each radius r, with the "
            "fixed classifier's guess, red if wrong."
        )
        yield "examples", caption, partial(gallery, _rows(problem, results))
    members = {(result.mechanism, result.radius): result.leakage.members for result in results}
    caption = "Each adversary's accuracy on validation data. The one in bold is reported."
    yield "panel", caption, partial(mechanisms.panel, members)


def _rows(problem: Problem, results: Sequence[MechanismResult]) -> list[Row]:
    """A row for each mechanism, in which each sample appears once for each radius."""
    clean, domain = results[0], problem.target.domain
    radii = sorted({result.radius for result in results[1:]})
    radii = sorted({radii[round(at)] for at in np.linspace(0, len(radii) - 1, _MOST_RADII)})
    count = min(round(_COLUMNS / len(radii)), len(clean.leakage.guesses))
    y = problem.test.batch(torch.arange(count, device=problem.test.device))[1].tolist()

    def name_of(label: int) -> str:
        return short(problem.class_name(label), 6)

    rows = []
    for name in dict.fromkeys(result.mechanism for result in results):
        chosen = [
            result for result in results if result.mechanism == name and result.radius in radii
        ]
        cells = [(result, n) for n in range(count) for result in chosen or [clean] * len(radii)]
        images = torch.stack([result.leakage.released[n] for result, n in cells])
        guesses = [int(result.leakage.guesses[n]) for result, n in cells]
        heads = [
            f"true {name_of(y[n])}" if result is clean else f"r = {result.radius:g}"
            for result, n in cells
        ]
        captions = [f"{head}: {name_of(guess)}" for head, guess in zip(heads, guesses, strict=True)]
        wrong = [guess != y[n] for (_, n), guess in zip(cells, guesses, strict=True)]
        shown = as_pixels(domain, images, clean.leakage.released)
        rows.append(Row(name, shown, captions, wrong))
    return rows
