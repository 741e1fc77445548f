"""What the adversaries found, in words, and what is and is not guaranteed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from flowdro.base.imports import is_spec
from flowdro.base.rounding import rounded_up
from flowdro.jobs.privatize.config import PrivatizeConfig
from flowdro.privacy.audit.empirical_epsilon import CONFIDENCE
from flowdro.privacy.audit.leakage import Leakage
from flowdro.privacy.mechanisms.base import DELTA
from flowdro.privacy.mechanisms.registry import MECHANISMS
from flowdro.privacy.mechanisms.stored import FittedMechanism, stage_name
from flowdro.problem.problem import Problem
from flowdro.reporting.summary import figure


@dataclass(frozen=True)
class MechanismResult:
    """One mechanism at one radius, and what leaks from it."""

    mechanism: str
    radius: float
    leakage: Leakage

    @property
    def fixed(self) -> dict[str, Any]:
        return self.leakage.rows["fixed"]

    @property
    def retrained(self) -> dict[str, Any]:
        """The figures of the panel's best adversary."""
        return self.leakage.rows["retrained"]

    def rows(self) -> Iterator[dict[str, Any]]:
        """Its two rows of results.csv."""
        for adversary, row in self.leakage.rows.items():
            yield {"mechanism": self.mechanism, "adversary": adversary, "radius": self.radius} | row


def headline(results: Sequence[MechanismResult], chance: float) -> str:
    """The panel's success at the greatest radius, as a lower bound on the truth."""
    clean, radius = results[0], results[-1].radius
    last = [result for result in results if result.radius == radius]
    last.sort(key=lambda result: result.retrained["accuracy"])
    found = ", ".join(f"{each.retrained['accuracy']:.1%} under {each.mechanism}" for each in last)
    return (
        f"At radius {radius:g}, the best retrained adversary's accuracy on the secret is "
        f"{found} (unperturbed {clean.retrained['accuracy']:.1%}, chance {chance:.1%}). These are "
        "lower bounds: a better adversary may learn more."
    )


def rows(results: Sequence[MechanismResult]) -> list[dict[str, str]]:
    """A line for each result, with the retrained adversary beside the fixed one."""
    return [
        {
            "mechanism": result.mechanism,
            "radius": f"{result.radius:g}",
            "w2": figure(result.fixed["w2"]),
            "fixed": f"{result.fixed['accuracy']:.1%}",
            "retrained": f"{result.retrained['accuracy']:.1%}",
            "audit": f"≥ {math.floor(100 * result.retrained['audited_bound']) / 100:.2f}",
            "epsilon": "none"
            if (epsilon := result.fixed["epsilon"]) is None
            else rounded_up(epsilon),
        }
        for result in results
    ]


def notes(
    config: PrivatizeConfig,
    problem: Problem,
    trained: Sequence[FittedMechanism],
    results: Sequence[MechanismResult],
    chance: float,
) -> Iterator[str]:
    """Each mechanism's guarantee, at the radius where its ε is least, and then the caveats."""
    for name in dict.fromkeys(fitted.name for fitted in trained):
        own = [fitted.mechanism for fitted in trained if fitted.name == name]
        yield min(own, key=lambda mechanism: mechanism.epsilon(DELTA) or 0).guarantee()
    yield from _on_harm(results)
    if (even := 1 / len(problem.schema.classes or "?")) < chance - 0.1:
        last = [result for result in results if result.radius in (0, results[-1].radius)]
        found = ", ".join(f"{c.mechanism} {c.retrained['balanced_accuracy']:.1%}" for c in last)
        yield (
            f"One class is {chance:.0%} of the data, so accuracy can hide a leak. With every class "
            f"counting the same, chance is {even:.1%}, and at radius {results[-1].radius:g} the "
            f"panel gets: {found}."
        )
    if frozen := [column.name for column in problem.schema.columns or () if column.frozen]:
        yield f"No mechanism changes these columns, so what they tell leaks: {', '.join(frozen)}."
    if results[0].fixed["accuracy"] <= chance:
        yield (
            "The fixed classifier is no better than chance on clean data, so fooling it shows "
            "nothing. If it is your own, check its weights, normalisation and order of classes."
        )
    if is_spec(config.model) and not config.test_data and config.source.files():
        yield (
            "If your model was trained on the samples that are held out here, it and the panel "
            "that consults it look stronger than they are. Give unseen samples with --test_data."
        )
    yield from _on_distances(results)
    yield from problem.background.notes


def key_figures(results: Sequence[MechanismResult]) -> dict[str, float]:
    """Each result's distance and accuracies, as flat keys."""
    return {
        f"leak/{stage_name(result.mechanism, result.radius)}/{name}": value
        for result in results
        for name, value in (
            ("w2", result.fixed["w2"]),
            ("fixed", result.fixed["accuracy"]),
            ("retrained", result.retrained["accuracy"]),
        )
    }


def glossary(problem: Problem, trained: Sequence[FittedMechanism]) -> dict[str, str]:
    """What the table's rows and columns mean."""
    return {
        **{fitted.name: fitted.mechanism.description for fitted in trained},
        "radius": "The distance that was asked for.",
        "w2": f"The root-mean-square distance that was measured, in {problem.unit}.",
        "fixed": f"The accuracy of the classifier of clean data on {len(problem.test):,} "
        "released test samples. results.csv has its type-I and type-II errors too.",
        "retrained": "The same for the best of a panel that was trained afresh on the mechanism's "
        "output, picked on validation data. One member knows the mechanism's weights.",
        "audit": f"A lower bound on ε at δ = {DELTA:g}, with {CONFIDENCE:.0%} confidence. A large "
        "one proves a leak. A small one proves nothing.",
        "epsilon": "The ε that is proved between any two records, rounded up. `none` means that "
        "there is no proof.",
    }


def _on_harm(results: Sequence[MechanismResult]) -> Iterator[str]:
    clean, telling = results[0].retrained, {}
    for result in results[1:]:
        margin = 2 * math.hypot(clean["accuracy_se"], result.retrained["accuracy_se"])
        leaks_more = result.retrained["accuracy"] > clean["accuracy"] + margin
        if leaks_more and MECHANISMS[result.mechanism].learned:
            telling[result.mechanism] = result
    for name, result in telling.items():
        yield (
            f"{name} leaks more than no protection at all: {result.retrained['accuracy']:.1%} at "
            f"radius {result.radius:g}, against {clean['accuracy']:.1%}. Its moves tell the label."
        )


def _on_distances(results: Sequence[MechanismResult]) -> Iterator[str]:
    for radius in sorted({result.radius for result in results[1:]}):
        moved = {
            result.mechanism: result.fixed["w2"] for result in results if result.radius == radius
        }
        if any(abs(w2 / radius - 1) > 0.05 for w2 in moved.values()):
            listed = ", ".join(f"{name} by {figure(w2)}" for name, w2 in moved.items())
            yield f"At radius {radius:g} the test data moves: {listed}."
