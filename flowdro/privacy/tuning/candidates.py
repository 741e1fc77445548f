"""The settings of a training, and the list of candidates. Nothing here sees a private row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import qmc

from flowdro.privacy.pareto.space import Axis, Categorical, Integer, Real, SearchSpace, Settings

HYPERPARAMETERS = ("epochs", "lot_size", "learning_rate", "clip", "noise_multiplier", "optimizer")

# A training takes about so many products of a sample and a weight, within these epochs.
_PRODUCTS, _EPOCHS = 4e10, (16, 256)
_LOTS_IN_AN_EPOCH = 32
# Candidates' rates lie between these multiples of the rule's.
_LINEAR_RATES, _OTHER_RATES = (1 / 3, 3), (1 / 2, 8)


@dataclass(frozen=True)
class PublicFacts:
    """What settings may follow from.

    Attributes:
        n: The number of rows, or of people.
        parameters: How many weights are trained.
        input_norm: For the built-in linear model, a typical length of its inputs; otherwise None.
        axes: The user's ranges, choices and fixed values.
        front: Settings that did well on public data, best first.
        is_regression: Whether the label is a quantity.
    """

    n: int
    parameters: int
    input_norm: float | None
    axes: Mapping[str, Axis]
    front: Sequence[Settings] = ()
    is_regression: bool = False


def well_chosen(facts: PublicFacts, epsilon: float) -> Settings:
    """Settings for one run at this ε, all but the noise.

    Adam moves each weight by about its rate a step where the noise dominates, whatever the
    clipping norm. So rate·√steps·‖x‖ is the noise in a linear model's logits, which sets the rate.
    The constants were fitted on validation rows: a linear model's on Adult and on MNIST's
    scattering features, and the others' on two small networks for MNIST.
    """
    if facts.front:
        return _from_front(facts)[0]

    def within(name: str, wanted: Any) -> Any:
        return _nearest(facts.axes[name], wanted) if name in facts.axes else wanted

    epochs = within("epochs", round(np.clip(_PRODUCTS / facts.n / facts.parameters, *_EPOCHS)))
    lot_size = min(within("lot_size", math.ceil(facts.n / _LOTS_IN_AN_EPOCH)), facts.n)
    root_steps = math.sqrt(epochs * facts.n / lot_size)
    optimizer, norm = within("optimizer", "adam"), facts.input_norm
    clip, spread = (1.0, 0.17) if norm is None else (min(norm / 2, 7 / norm), 7.7 / norm ** (4 / 3))
    if facts.is_regression:
        # A quantity runs from −1 to 1, where logits run several times as far.
        spread /= 4
    clip = within("clip", clip)
    rate = (facts.n * epsilon / 30_000) ** 0.4 * spread / root_steps
    if optimizer == "sgd":
        # Its step is Adam's times the noise of a lot's mean, by the Gaussian mechanism's rule.
        rate /= clip * 4 * root_steps / (facts.n * epsilon)
    settings = {"epochs": epochs, "lot_size": lot_size, "optimizer": optimizer, "clip": clip}
    others = {name: _nearest(axis, None) for name, axis in facts.axes.items()}
    return others | settings | {"learning_rate": within("learning_rate", rate)}


def listed(facts: PublicFacts, epsilon: float, count: int, seed: int) -> list[Settings]:
    """At most `count` settings that are spread over the axes.

    At one ε the lot size and the length matter little once the rate suits them, so all share them.
    """
    if facts.front:
        return _from_front(facts)[:count]
    middle = well_chosen(facts, epsilon)
    axes = {name: axis for name, axis in facts.axes.items() if name not in ("epochs", "lot_size")}
    if "learning_rate" not in axes:
        axes["multiple"] = Real(*(_LINEAR_RATES if facts.input_norm else _OTHER_RATES), log=True)
    points = qmc.LatinHypercube(len(axes), scramble=False, seed=seed).random(count)
    candidates = []
    for drawn in SearchSpace(axes).settings(points):
        multiple = 1 if "learning_rate" in axes else drawn.pop("multiple")
        fixed = {name: Categorical([value]) for name, value in (middle | drawn).items()}
        if "learning_rate" not in axes:
            del fixed["learning_rate"]
        settings = well_chosen(replace(facts, axes=fixed), epsilon)
        candidates.append(settings | {"learning_rate": multiple * settings["learning_rate"]})
    return list({str(each): each for each in candidates}.values())


def network_arguments(settings: Settings) -> Settings:
    """The settings that shape the network, and not its training."""
    return {key: value for key, value in settings.items() if key not in HYPERPARAMETERS}


def _from_front(facts: PublicFacts) -> list[Settings]:
    """The front's settings at the best one's lot size and length, with rates that go as far."""
    best, candidates = facts.front[0], []
    shared = {"epochs": best["epochs"], "lot_size": min(best["lot_size"], facts.n)}
    for settings in facts.front:
        longer = shared["epochs"] / shared["lot_size"] / (settings["epochs"] / settings["lot_size"])
        rate = settings["learning_rate"] / longer ** (1 if settings["optimizer"] == "sgd" else 0.5)
        candidates.append(settings | shared | {"learning_rate": rate})
    return candidates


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
