"""How the budget is spent: on one run, or on private selection. Only public facts decide."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np

from flowdro import storage
from flowdro.jobs.tune.candidates import PublicFacts, listed, well_chosen
from flowdro.privacy.dp.accounting import calibrated, epsilon_bound
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian, steps_in
from flowdro.privacy.dp.selection import Selection
from flowdro.privacy.pareto.space import Settings

_MEANS, _SHAPES = (4, 8), (0, 1, 3)
# The selection alone has this share of ε. As divergences add, about the second share is then left.
_SELECTION_SHARE, _FINAL_SHARE = 0.4, 0.7
# A count of mistakes gets noise of this share of the rows, or more if that cost over 5% of ρ.
_SCORE_NOISE, _SCORE_SHARE = 0.001, 0.05


@dataclass(frozen=True)
class Plan:
    """The public `candidates` and `selection`, and the secret `draws` from them.

    Attributes:
        finals: With a selection, the settings with which each candidate trains on if it is best.
    """

    candidates: list[Settings]
    selection: Selection | None
    finals: list[Settings]
    draws: list[int]

    @classmethod
    def drawn(
        cls, candidates: list[Settings], selection: Selection | None, finals: list[Settings]
    ) -> Self:
        """A plan whose count and draws come from the operating system's entropy."""
        rng = np.random.default_rng()
        count = 1 if selection is None else selection.draw_count(rng)
        draws = rng.integers(len(candidates), size=count).tolist()
        return cls(candidates, selection, finals, draws)

    def save(self, path: Path) -> None:
        storage.TUNING.write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = storage.TUNING.read_json(path, "candidates", "selection", "draws")
        selection = stored["selection"] and Selection(**stored["selection"])
        # In version 1 the selection takes all of ε, and nothing trains on.
        return cls(stored["candidates"], selection, stored.get("finals", []), stored["draws"])


def make_plan(
    facts: PublicFacts, epsilon: float, delta: float, mean: float | None, noised: bool, seed: int
) -> Plan:
    """Selection among `mean` candidates; or by default, whatever promises the least error.

    Args:
        noised: Whether candidates are scored on private rows.
    """
    means = _MEANS if mean is None else [mean] * (mean > 1)
    laws = product(means, _SHAPES)
    options = [Selection.within(_SELECTION_SHARE * epsilon, delta, *law) for law in laws]
    if noised:
        options = [replace(o, score_noise=_score_noise(facts.rows, o.rho)) for o in options]
    error = partial(expected_error, facts, epsilon, delta)
    selection = min([None] * (mean in (None, 1)) + options, key=error)
    candidates = listed(facts, _FINAL_SHARE * epsilon, seed) if selection else []

    def run_of(settings: Settings) -> SampledGaussian:
        steps = steps_in(settings["epochs"], facts.rows, settings["lot_size"])
        return SampledGaussian(facts.rows, settings["lot_size"], steps, 4.0, "poisson")

    if selection is None or len(candidates) == 1:
        only = well_chosen(facts, epsilon)
        run = calibrated(run_of(only), epsilon, lambda run: epsilon_bound(run, delta).epsilon)
        return Plan.drawn(_with_noise([only], [run]), None, [])
    runs = [run_of(each) for each in candidates]
    firsts = [*map(cache(partial(calibrated, target=selection.rho, cost=selection.rho_of)), runs)]
    selection = selection.of_candidates(firsts)
    finals = _final_runs(runs, selection, epsilon, delta)
    return Plan.drawn(_with_noise(candidates, firsts), selection, _with_noise(candidates, finals))


def expected_error(
    facts: PublicFacts, epsilon: float, delta: float, selection: Selection | None
) -> float:
    """A rough forecast of the error beyond that of the best non-private model.

    The noise costs about 10·√parameters / (n·ε). Poor settings cost a `regret` more, which is
    small where a rule or a public front gives them. The best of K draws leaves 2 / (K + 1) of it,
    as far as the candidates' own noise lets them be told apart.
    """

    def lost(epsilon: float) -> float:
        return math.tanh(20 * math.sqrt(facts.parameters) / (facts.rows * epsilon))

    regret = 0.002 if facts.input_norm else 0.01 if facts.front else 0.03
    if selection is None:
        return regret + lost(epsilon) / 2
    law = selection.count_law()
    saved = 1 - float(2 * law @ (1 / np.arange(2, len(law) + 2)))
    regret *= 1 - saved * (1 - lost(selection.candidate_epsilon(delta)))
    return regret + (selection.score_noise or 0) / facts.rows + lost(_FINAL_SHARE * epsilon) / 2


def _final_runs(
    runs: list[SampledGaussian], selection: Selection, epsilon: float, delta: float
) -> list[SampledGaussian]:
    """The runs with the least noise that brings the total to `epsilon`, all at one order."""
    first = calibrated(runs[0], epsilon, lambda run: selection.epsilon(delta, [run]))
    order = min(selection.orders, key=lambda order: selection.epsilon_at(order, delta, [first]))

    def total(run: SampledGaussian) -> float:
        return selection.epsilon_at(order, delta, [run])

    return [*map(cache(partial(calibrated, target=epsilon, cost=total)), runs)]


def _with_noise(candidates: list[Settings], runs: list[SampledGaussian]) -> list[Settings]:
    pairs = zip(candidates, runs, strict=True)
    return [settings | {"noise_multiplier": run.noise_multiplier} for settings, run in pairs]


def _score_noise(rows: int, rho: float) -> float:
    return max(_SCORE_NOISE * rows, math.sqrt(0.5 / (_SCORE_SHARE * rho)))
