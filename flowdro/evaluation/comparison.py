"""The flow against its rivals at equal distance, and the table of results."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from flowdro.evaluation.arena import Arena
from flowdro.evaluation.baselines import matched_wrm, pgd_l2, pgd_linf
from flowdro.evaluation.outcome import Outcome
from flowdro.evaluation.refinement import Guide, refine

METHODS: dict[str, Callable[[Arena, Guide, float], Outcome]] = {
    "flow+refine": refine,
    "pgd-l2": lambda arena, guide, w2: pgd_l2(arena, w2),
    "pgd-linf": lambda arena, guide, w2: pgd_linf(arena, w2),
    "wrm": lambda arena, guide, w2: matched_wrm(arena, w2),
}

# A flow that moves the test data by less than this share of its radius has fallen short.
_SHORTFALL = 0.8


def compare(
    arena: Arena,
    flow: Guide,
    radius: float | None,
    folder: Path | None = None,
    *,
    exact: bool = False,
) -> dict[str, Outcome]:
    """The outcome of each method. With a `folder`, each is kept there and never run twice.

    Args:
        exact: Give the other methods the radius itself, however far the flow moves the data.
    """

    def once(method: str, run: Callable[[Arena], Outcome]) -> Outcome:
        path = folder and folder / f"{method}.safetensors"
        if path and path.exists():
            return Outcome.load(path)
        stage = f"{arena.stage} {method}"
        outcome = run(replace(arena, stage=stage))
        if path:
            outcome.save(path)
        arena.watcher.end(stage)
        return outcome

    outcomes = {
        "clean": once("clean", Arena.clean),
        "flow": once("flow", lambda staged: staged.measure(lambda rows, x, y: flow(x, y))),
    }
    w2 = radius if exact and radius else rivals_distance(outcomes["flow"].w2, radius)
    for method in arena.config.methods:
        if w2 == 0:
            outcomes[method] = outcomes["clean"]
        else:
            outcomes[method] = once(method, lambda staged: METHODS[method](staged, flow, w2))  # noqa: B023
    return outcomes


def rivals_distance(flow_w2: float, radius: float | None) -> float:
    """The distance that the other methods get: the flow's own, unless it fell far short.

    Holding them to a flow that failed would make the model look robust.
    """
    if radius is not None and (radius == 0 or flow_w2 < _SHORTFALL * radius):
        return radius
    return flow_w2


def tabulate(outcomes: Mapping[str, Outcome], objective: str, radius: float | None) -> pd.DataFrame:
    """One row for each method. A figure that does not apply, such as a regression's accuracy or
    the radius of a run by penalty, is left empty."""
    shared: dict[str, Any] = {"objective": objective, "radius": radius}
    table = pd.DataFrame(
        {"method": method, **shared, **outcome.summary()} for method, outcome in outcomes.items()
    )
    first = ["method", "objective", "radius", "w2", "risk", "accuracy", "seconds"]
    columns = first + [name for name in table if name not in first]
    return table.reindex(columns=columns).astype({"radius": float})
