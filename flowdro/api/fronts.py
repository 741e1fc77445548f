"""`flowdro.pareto_front`: the privacy-utility front of any algorithm."""

import warnings
from collections.abc import Callable, Mapping, Sequence

from flowdro.base.errors import InputError, RunError
from flowdro.privacy.pareto.front import Front
from flowdro.privacy.pareto.objectives import Objective, privacy_and_error
from flowdro.privacy.pareto.searches.base import Search, SearchProblem
from flowdro.privacy.pareto.searches.registry import search_class
from flowdro.privacy.pareto.space import Axis, SearchSpace, Settings
from flowdro.privacy.pareto.trials import Oracle, joined, run_trial


def pareto_front(
    space: Mapping[str, Axis],
    *,
    privacy: Callable[[Settings], float] | None = None,
    error: Callable[[Settings], float] | None = None,
    oracle: Oracle | None = None,
    objectives: Sequence[Objective] | None = None,
    budget: int = 64,
    search: str = "exact",
    seed: int = 0,
) -> Front:
    """Search `space` for the settings with the least error at each level of privacy.

    A trial whose oracle raises, or returns NaN or infinity, is recorded as failed and the search
    goes on.

    Args:
        space: A `Real`, an `Integer` or a `Categorical` for each hyperparameter.
        privacy: ε of some settings. It is taken to be cheap, and is called a few hundred times.
        error: Their error, in [0, 1]. It is called once a trial.
        oracle: In place of those two, one costly function that returns every objective by name.
        objectives: By default `epsilon` up to 10 on a log axis, and `error` up to 1. The first two
            are what `privacy` and `error` return. One named `seconds` is the running time.
        budget: The number of trials.
        search: `exact`, `hvpoi`, `nehvi`, `random` or `grid`.
        seed: Decides the proposals. The oracles keep their own randomness.

    >>> from flowdro import Real
    >>> front = pareto_front({"noise": Real(0.1, 16, log=True)}, budget=8, search="grid",
    ...     privacy=lambda s: 1 / s["noise"], error=lambda s: s["noise"] / 16)
    >>> front.best(epsilon=1.0).values["epsilon"] <= 1
    True
    """
    objectives = privacy_and_error() if objectives is None else objectives
    searcher = pareto_search(
        space, privacy=privacy, objectives=objectives, budget=budget, search=search, seed=seed
    )
    if oracle is None and privacy is not None and error is not None:
        oracle = joined(privacy, error, objectives)
    elif oracle is None or privacy is not None or error is not None:
        raise InputError("give both privacy and error, or else one oracle that returns both.")
    for trial in searcher:
        searcher.tell(run_trial(trial, oracle, objectives))
    if not searcher.trials("ok"):
        raise RunError(f"every trial failed. The first: {searcher.trials('failed')[0].note}")
    return searcher.front


def pareto_search(
    space: Mapping[str, Axis],
    *,
    privacy: Callable[[Settings], float] | None = None,
    objectives: Sequence[Objective] | None = None,
    budget: int = 64,
    search: str = "exact",
    seed: int = 0,
) -> Search:
    """The search behind `pareto_front`, for a loop of your own that may run trials in parallel.

    `ask()` gives a trial, or None at the end. `tell(trial.ended(values))` records its objectives.
    """
    if search == "exact" and privacy is None:
        warnings.warn(
            "the exact search needs ε before a trial, and there is no privacy oracle of its own, "
            "so nehvi runs in its place.",
            stacklevel=3,
        )
        search = "nehvi"
    objectives = privacy_and_error() if objectives is None else objectives
    return search_class(search)(
        SearchProblem(SearchSpace(space), objectives, privacy), budget, seed
    )
