"""The public list of candidates. Nothing here sees a private row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import qmc, triang

from flowdro.base.errors import InputError
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.trial_store import TrialStore
from flowdro.privacy.pareto.axes import corners
from flowdro.privacy.pareto.front import Front
from flowdro.privacy.pareto.objectives import privacy_and_error
from flowdro.privacy.pareto.space import Axis, Categorical, Integer, Real, SearchSpace, Settings
from flowdro.runs.folder import RunFolder
from flowdro.settings.stored import StoredSettings

LISTED, FROM_FRONT = 64, 8
# A training takes about so many products of a sample and a weight, within these epochs.
_PRODUCTS, _EPOCHS = 4e10, (16, 256)
_LOTS_IN_AN_EPOCH = 32


@dataclass(frozen=True)
class PublicFacts:
    """What settings may follow from.

    Attributes:
        rows: Their number.
        parameters: How many weights are trained.
        input_norm: For the built-in linear model, a typical length of its inputs; otherwise None.
        axes: The user's ranges, choices and fixed values.
        front: The folder of a public search.
    """

    rows: int
    parameters: int
    input_norm: float | None
    axes: Mapping[str, Axis]
    front: Path | None = None


def well_chosen(facts: PublicFacts, epsilon: float) -> Settings:
    """Settings for one run at this ε, all but the noise.

    Adam moves each weight by about its rate a step where the noise dominates, whatever the
    clipping norm. So rate·√steps·‖x‖ is the noise in a linear model's logits, which sets the rate.
    The constants were fitted on validation rows: a linear model's on Adult and on MNIST's
    scattering features, and the others' on two small networks for MNIST.
    """
    if facts.front is not None:
        return _from_front(facts, epsilon)[0]

    def within(name: str, wanted: Any) -> Any:
        return _nearest(facts.axes[name], wanted) if name in facts.axes else wanted

    epochs = within("epochs", round(np.clip(_PRODUCTS / facts.rows / facts.parameters, *_EPOCHS)))
    lot_size = min(within("lot_size", math.ceil(facts.rows / _LOTS_IN_AN_EPOCH)), facts.rows)
    optimizer, norm = within("optimizer", "adam"), facts.input_norm
    clip = within("clip", 1.0 if norm is None else min(norm / 2, 7 / norm))
    signal = (facts.rows * epsilon / 30_000) ** 0.4
    rate = (
        signal
        * (0.17 if norm is None else 7.7 / norm ** (4 / 3))
        / (epochs * facts.rows / lot_size) ** 0.5
    )
    if optimizer == "sgd":
        # Its step is Adam's times the noise of a lot's mean, by the Gaussian mechanism's rule.
        rate /= clip * 4 * (epochs * facts.rows / lot_size) ** 0.5 / (facts.rows * epsilon)
    settings = {"epochs": epochs, "lot_size": lot_size, "optimizer": optimizer, "clip": clip}
    others = {name: _nearest(axis, None) for name, axis in facts.axes.items()}
    return others | settings | {"learning_rate": within("learning_rate", rate)}


def listed(facts: PublicFacts, epsilon: float, seed: int) -> list[Settings]:
    """Settings spread over the axes, for candidates that each have this ε.

    At one ε the lot size and the length matter little once the rate suits them, so they stay.
    """
    if facts.front is not None:
        return _from_front(facts, epsilon)
    middle = well_chosen(facts, epsilon)
    reach = 3 if facts.input_norm else 10
    rates = Real(middle["learning_rate"] / reach, middle["learning_rate"] * reach, log=True)
    axes = {"learning_rate": rates, **facts.axes}
    space = SearchSpace({name: axes[name] for name in axes if name not in ("epochs", "lot_size")})
    points = qmc.Sobol(len(space), seed=seed).random(LISTED)
    if "learning_rate" not in facts.axes:
        # The rule's rate is usually close, so half of the candidates lie within a factor of 2.
        points[:, 0] = triang.ppf(points[:, 0], 0.5)
    drawn = space.settings(points)
    if "learning_rate" not in facts.axes:
        for each in drawn:
            fixed = {name: Categorical([each[name]]) for name in each if name != "learning_rate"}
            own = well_chosen(replace(facts, axes={**facts.axes, **fixed}), epsilon)
            each["learning_rate"] *= own["learning_rate"] / middle["learning_rate"]
    return list({str(each): middle | each for each in drawn}.values())


def _from_front(facts: PublicFacts, epsilon: float) -> list[Settings]:
    """The best point within ε of each of the best trainings of a public search, best first."""
    run = RunFolder.open(facts.front or "")
    config = StoredSettings.of(run, ParetoConfig).config(ParetoConfig)
    if config.algorithm != "dpsgd" or config.privacy.order is not None:
        raise InputError(f"{run.path} is no search over DP-SGD by ε at δ. Give another --front.")
    trials = TrialStore(run.path).trials()
    best = [Front([trial], privacy_and_error()).best(epsilon=epsilon) for trial in trials]
    points = sorted(filter(None, best), key=lambda point: point.values["error"])[:FROM_FRONT]
    if not points:
        raise InputError(f"no trial in {run.path} has ε ≤ {epsilon:.3g}. Search with more noise.")
    fixed = {"optimizer": "sgd"} | next(corners(config.space.axes()), {})
    found = [fixed | point.settings for point in points]
    for each in found:
        each.pop("noise_multiplier", None)
        each["lot_size"] = min(each["lot_size"], facts.rows)
    return found


def _nearest(axis: Axis, wanted: Any) -> Any:
    """The value on the axis that is nearest to the one wanted, or without one its middle."""
    if isinstance(axis, Categorical):
        if isinstance(wanted, int | float):
            return min(axis.choices, key=lambda choice: abs(math.log(choice / wanted)))
        return wanted if wanted in axis.choices else axis.choices[(len(axis.choices) - 1) // 2]
    if wanted is None:
        return axis.values(np.array([0.5]))[0]
    value = min(max(wanted, axis.low), axis.high)
    return round(value) if isinstance(axis, Integer) else value
