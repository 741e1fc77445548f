"""What the defences achieved, in words: the answer, and all that its reader should know."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from flowdro.assessment.wording import attack_glossary
from flowdro.attacks.comparison import Comparison
from flowdro.attacks.result import AttackResult
from flowdro.bounds.bracket import Bracket
from flowdro.defences.registry import DEFENCES
from flowdro.jobs.defend.config import DefendConfig
from flowdro.metrics.scale import Scale
from flowdro.problem.problem import Problem
from flowdro.reporting.summary import figure

# An attack that uses less than this share of its radius has run out of things to try.
_SPENT = 0.8


@dataclass(frozen=True)
class DefenceResult:
    """One defence under every attack at one radius.

    Attributes:
        dead: The share of test samples on which its model's loss has no gradient.
    """

    defence: str
    name: str
    comparison: Comparison
    table: pd.DataFrame
    dead: float
    bracket: Bracket

    @property
    def radius(self) -> float:
        """The distance of the attacks."""
        return self.comparison.distance

    @property
    def clean(self) -> pd.Series:
        """The row of the unmoved data."""
        return self.table.iloc[0]

    @property
    def worst(self) -> pd.Series:
        """The row of the attack that did most harm."""
        return self.table[self.table["method"] == (self.comparison.strongest or "clean")].iloc[0]

    @property
    def scale(self) -> Scale:
        """That of the metric by which it is judged."""
        return self.comparison.metric.scale

    @property
    def measure(self) -> str:
        """The metric's column."""
        return self.scale.name

    @property
    def certified(self) -> float | None:
        """The accuracy below which no shift within the radius takes it, if that is proved."""
        return self.comparison.certified

    @property
    def harms(self) -> Tensor:
        """Each sample's error or loss under the strongest attack."""
        result = self.comparison.results[self.worst["method"]]
        if self.measure == "accuracy" and result.wrong is not None:
            return result.wrong.double()
        return result.loss.double()


def headline(defended: Sequence[DefenceResult]) -> str:
    """Each defence under its strongest attack, the best first."""
    ranked, measure = _ranked(defended), defended[0].measure
    parts = [
        f"{_written(measure, each.worst[measure])} with {each.defence} "
        f"({_written(measure, each.clean[measure])} on clean data)"
        for each in ranked
    ]
    attacked = (
        f"Under the strongest fresh attack at a W2 distance of {ranked[0].radius:g}, the {measure} "
        f"is {', '.join(parts)}. A stronger attack may exist, so"
    )
    safest = max(defended, key=lambda each: each.certified or 0)
    if not safest.certified:
        return f"{attacked} none of this is a guarantee."
    return (
        f"Under any shift of radius {safest.radius:g} the accuracy with {safest.defence} stays at "
        f"{safest.scale.written_bound(safest.certified)} or above, which is the best certified "
        f"bound. {attacked} only the bound is a guarantee."
    )


def rows(defended: Sequence[DefenceResult]) -> list[dict[str, str]]:
    """The summary, without any column that is empty throughout."""
    lines = [*map(_row, defended)]
    return [{k: v for k, v in line.items() if any(each[k] for each in lines)} for line in lines]


def _row(found: DefenceResult) -> dict[str, str]:
    """A line of the summary. The other attacks are in results.csv."""
    clean, worst, measure = found.clean, found.worst, found.measure
    return {
        "defence": found.defence,
        "seconds": f"{worst['train_seconds']:.1f}",
        "radius": f"{found.radius:g}",
        f"clean {measure}": _written(measure, clean[measure]),
        f"worst {measure}": _written(measure, worst[measure]),
        "method": worst["method"],
        "certified": "" if found.certified is None else found.scale.written_bound(found.certified),
    }


def notes(
    config: DefendConfig,
    problem: Problem,
    start: AttackResult,
    defended: Sequence[DefenceResult],
) -> list[str]:
    """The caveats, the gravest first. `start` is the clean result before any robust training."""
    doubts = [note for found in defended for note in _on_model(found)]
    measure, best = defended[0].measure, _ranked(defended)[0].defence
    return [
        *doubts,
        *_on_judging(config, defended),
        *_on_lead(defended),
        *_on_certificates(defended),
        f"Before this training, the {measure} on clean data was "
        f"{_written(measure, start.summary()[measure])}.",
        "Each model is in the run's weights/. To attack one, give flowdro attack the same data, "
        f"model and seed, and --weights RUN/weights/{best}.safetensors.",
        *problem.background.notes,
    ]


def key_figures(defended: Sequence[DefenceResult]) -> dict[str, float]:
    """Each defence on clean data and under its strongest attack, as flat keys."""
    return {
        f"{prefix}/{name}": float(value)
        for each in defended
        for prefix, line in (
            (f"clean/{each.defence}", each.clean),
            (f"worst/{each.name}", each.worst),
        )
        for name, value in line.filter(["risk", "accuracy", "rmse"]).dropna().items()
    }


def glossary(problem: Problem, defended: Sequence[DefenceResult]) -> dict[str, str]:
    """What the summary's rows and columns mean."""
    terms = attack_glossary(defended[0].comparison) | {
        "seconds": "The time of the defence's training. All but lipschitz take as many steps.",
        "radius": f"The distance of the fresh attacks, in {problem.unit}.",
        "method": f"The attack that did most harm, on {len(problem.test):,} test samples.",
    }
    # A defence and an attack may share a name.
    for name in (each.defence for each in defended):
        also = f" As a method: {terms[name]}" if name in terms else ""
        terms[name] = DEFENCES[name].description + also
    return terms


def paired_difference(first: Tensor, second: Tensor) -> tuple[float, float]:
    """The mean of first − second over the same samples, and its standard error."""
    gaps = first.double() - second.double()
    return gaps.mean().item(), gaps.std(correction=int(len(gaps) > 1)).item() / math.sqrt(len(gaps))


def _ranked(defended: Sequence[DefenceResult]) -> list[DefenceResult]:
    return sorted(defended, key=lambda found: found.harms.mean().item())


def _written(measure: str, value: float) -> str:
    return f"{value:.1%}" if measure == "accuracy" else figure(value)


def _on_model(found: DefenceResult) -> Iterator[str]:
    clean = found.comparison.results["clean"]
    yield from (f"Against {found.defence}, {each}" for each in found.comparison.warnings())
    if clean.prediction is not None:
        named, true = (
            each.unique(return_counts=True)[1].max() for each in (clean.prediction, clean.label)
        )
        if named >= 0.99 * len(clean.label) > true:
            yield (
                f"The {found.defence} model names one class for nearly all of the clean samples. "
                "That is hard to attack, and of no use: lower the radius, or robust.lr."
            )
    refined = found.comparison.results.get("flow+refine")
    if refined and refined.w2 < _SPENT * found.radius and found.worst["accuracy"] != 0:
        yield (
            f"Against the {found.defence} model, flow+refine found a use for a distance of only "
            f"{figure(refined.w2)}. Either the model ignores what may move, or the search stalled "
            "and it is less robust than it looks. Try more evaluation.steps."
        )
    if found.dead > 0.02:
        yield (
            f"The {found.defence} model gives no gradient on {found.dead:.0%} of the samples, "
            "and the attacks need one. It may be less robust than it looks."
        )


def _on_judging(config: DefendConfig, defended: Sequence[DefenceResult]) -> Iterator[str]:
    if "flow+refine" not in config.evaluation.methods:
        yield "flow+refine, usually by far the strongest attack, was not run. Expect worse."
    if defended[0].measure == "risk" and pd.notna(defended[0].clean["accuracy"]):
        yield "These attacks maximised the risk. For the lowest accuracy, use --objective error."
    if config.may_have_seen_test:
        yield (
            "The test samples were drawn from your data. If the model had seen them before this "
            "run, every defence looks better than it is: give others with --test_data."
        )


def _on_certificates(defended: Sequence[DefenceResult]) -> Iterator[str]:
    """All that is said of the best bound, and whatever limits the others."""
    safest = max(defended, key=lambda each: each.certified or 0)
    if safest.bracket.reason is not None:
        yield f"No bound is proved, since {safest.bracket.reason}."
    yield from (f"For {safest.defence}: {note}" for note in safest.bracket.notes())
    for each in defended:
        certification = each.bracket.certification
        if each is not safest and certification is not None and certification.is_cut_short:
            yield f"For {each.defence} the certificate was cut short, so its bound is loose."


def _on_lead(defended: Sequence[DefenceResult]) -> Iterator[str]:
    if len(defended) < 2:
        return
    best, second = _ranked(defended)[:2]
    lead, error = paired_difference(second.harms, best.harms)
    size = f"{figure(lead)} ± {figure(error)} in risk"
    if best.measure == "accuracy":
        size = f"{100 * lead:.1f} ± {100 * error:.1f} points"
    doubt = "That may be chance" if lead <= 2 * error else "That is from one seed"
    yield (
        f"{best.defence} leads {second.defence} by {size} (a paired standard error over test "
        f"samples). {doubt}, and at equal steps, not equal time."
    )
