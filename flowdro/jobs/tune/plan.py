"""How the budget is spent: on one run, or on private selection. Only public facts decide."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np

from flowdro import storage
from flowdro.dp import accounting
from flowdro.dp.sampled_gaussian import SampledGaussian, steps_in
from flowdro.dp.selection import Selection
from flowdro.jobs.tune.candidates import PublicFacts, listed, well_chosen
from flowdro.pareto.space import Settings

_MEANS, _SHAPES = (4, 8), (0, 1, 3)
# A count of mistakes gets noise of this share of the rows, or more if that cost over 5% of ρ.
_SCORE_NOISE, _SCORE_SHARE = 0.001, 0.05


@dataclass(frozen=True)
class Plan:
    """The public `candidates` and `selection`, and the secret `draws` from them."""

    candidates: list[Settings]
    selection: Selection | None
    draws: list[int]

    @classmethod
    def drawn(cls, candidates: list[Settings], selection: Selection | None) -> Self:
        """A plan whose count and draws come from the operating system's entropy."""
        rng = np.random.default_rng()
        count = 1 if selection is None else selection.draw_count(rng)
        return cls(candidates, selection, rng.integers(len(candidates), size=count).tolist())

    def save(self, path: Path) -> None:
        storage.TUNING.write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = storage.TUNING.read_json(path, "candidates", "selection", "draws")
        selection = stored["selection"] and Selection(**stored["selection"])
        return cls(stored["candidates"], selection, stored["draws"])


def make_plan(
    facts: PublicFacts, epsilon: float, delta: float, mean: float | None, noised: bool, seed: int
) -> Plan:
    """Selection among `mean` candidates; or by default, whatever promises the least error.

    Args:
        noised: Whether candidates are scored on private rows.
    """
    means = _MEANS if mean is None else [mean] * (mean > 1)
    options = [Selection.within(epsilon, delta, *law) for law in product(means, _SHAPES)]
    if noised:
        options = [replace(o, score_noise=_score_noise(facts.rows, o.rho)) for o in options]
    error = partial(expected_error, facts, epsilon, delta)
    selection = min([None] * (mean in (None, 1)) + options, key=error)
    candidates = listed(facts, selection.candidate_epsilon(delta), seed) if selection else []
    if selection is None or len(candidates) == 1:
        selection, candidates = None, [well_chosen(facts, epsilon)]

    @cache
    def calibrated(epochs: float, lot_size: int) -> SampledGaussian:
        steps = steps_in(epochs, facts.rows, lot_size)
        run = SampledGaussian(facts.rows, lot_size, steps, 4.0, "poisson")
        if selection is not None:
            return accounting.calibrated(run, selection.rho, selection.rho_of)
        return accounting.calibrated(run, epsilon, lambda r: accounting.epsilon_bound(r, delta)[0])

    runs = [calibrated(each["epochs"], each["lot_size"]) for each in candidates]
    candidates = [
        each | {"noise_multiplier": run.noise_multiplier}
        for each, run in zip(candidates, runs, strict=True)
    ]
    return Plan.drawn(candidates, selection and selection.of_candidates(runs))


def expected_error(
    facts: PublicFacts, epsilon: float, delta: float, selection: Selection | None
) -> float:
    """A rough forecast of the error beyond that of the best non-private model.

    The noise costs about 10·√parameters / (n·ε). Poor settings cost a `regret` more, which is
    small where a rule or a public front gives them. The best of K draws leaves 2 / (K + 1) of it.
    """
    regret = 0.002 if facts.input_norm else 0.01 if facts.front else 0.03
    if selection is not None:
        law, epsilon = selection.count_law(), selection.candidate_epsilon(delta)
        regret *= float(2 * law @ (1 / np.arange(2, len(law) + 2)))
        regret += (selection.score_noise or 0) / facts.rows
    return regret + 0.5 * math.tanh(20 * math.sqrt(facts.parameters) / (facts.rows * epsilon))


def _score_noise(rows: int, rho: float) -> float:
    return max(_SCORE_NOISE * rows, math.sqrt(0.5 / (_SCORE_SHARE * rho)))
