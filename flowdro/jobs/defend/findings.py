"""What the defences achieved, in words: the answer, and all that its reader should know."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from flowdro.evaluation.outcome import Outcome
from flowdro.jobs.attack import findings as attack_findings
from flowdro.jobs.defend.config import DefendConfig
from flowdro.jobs.subjects.subject import Subject
from flowdro.runs.figures.defences import measure_of, strongest
from flowdro.runs.summary import figure

# An attack that uses less than this share of its radius has run out of things to try.
_SPENT = 0.8


@dataclass(frozen=True)
class Verdict:
    """One defence under every attack at one radius.

    Attributes:
        dead: The share of test samples on which its model's loss has no gradient.
    """

    defence: str
    radius: float
    name: str
    outcomes: dict[str, Outcome]
    table: pd.DataFrame
    dead: float

    @property
    def clean(self) -> pd.Series:
        """The row of the unmoved data."""
        return self.table.iloc[0]

    @property
    def worst(self) -> pd.Series:
        """The row of the attack that did most harm."""
        return strongest(self.table).iloc[0]

    @property
    def measure(self) -> str:
        """The column by which it is judged."""
        return measure_of(self.table)

    @property
    def harms(self) -> Tensor:
        """Each sample's error or loss under the strongest attack."""
        outcome = self.outcomes[self.worst["method"]]
        if self.measure == "accuracy" and outcome.wrong is not None:
            return outcome.wrong.double()
        return outcome.loss.double()


def headline(verdicts: Sequence[Verdict]) -> str:
    """Each defence under its strongest attack, the best first."""
    ranked, measure = _ranked(verdicts), verdicts[0].measure
    parts = [
        f"{_written(measure, each.worst[measure])} with {each.defence} "
        f"({_written(measure, each.clean[measure])} on clean data)"
        for each in ranked
    ]
    return (
        f"Under the strongest fresh attack at a W2 distance of {ranked[0].radius:g}, the {measure} "
        f"is {', '.join(parts)}. A stronger attack may exist, so none of this is a guarantee."
    )


def row(verdict: Verdict) -> dict[str, str]:
    """A line of the summary. The other attacks are in results.csv."""
    clean, worst, measure = verdict.clean, verdict.worst, verdict.measure
    return {
        "defence": verdict.defence,
        "seconds": f"{worst['train_seconds']:.1f}",
        "radius": f"{verdict.radius:g}",
        f"clean {measure}": _written(measure, clean[measure]),
        f"worst {measure}": _written(measure, worst[measure]),
        "method": worst["method"],
    }


def notes(
    config: DefendConfig, subject: Subject, start: Outcome, verdicts: Sequence[Verdict]
) -> list[str]:
    """The caveats, the gravest first. `start` is the clean outcome before any robust training."""
    doubts = [note for verdict in verdicts for note in _on_model(verdict)]
    measure, best = verdicts[0].measure, _ranked(verdicts)[0].defence
    return [
        *doubts,
        *_on_judging(config, verdicts),
        *_on_lead(verdicts),
        f"Before this training, the {measure} on clean data was "
        f"{_written(measure, start.summary()[measure])}.",
        "Each model is in the run's weights/. To attack one, give flowdro attack the same data, "
        f"model and seed, and --weights RUN/weights/{best}.safetensors.",
        *subject.notes,
    ]


def key_figures(verdicts: Sequence[Verdict]) -> dict[str, float]:
    """Each defence on clean data and under its strongest attack, as flat keys."""
    return {
        f"{prefix}/{name}": float(value)
        for each in verdicts
        for prefix, line in (
            (f"clean/{each.defence}", each.clean),
            (f"worst/{each.name}", each.worst),
        )
        for name, value in line.filter(["risk", "accuracy", "rmse"]).dropna().items()
    }


def glossary(subject: Subject) -> dict[str, str]:
    """What the summary's rows and columns mean."""
    attacks = attack_findings.glossary(subject)
    return {
        "defence": "What the model was trained against: nothing (erm); a flow whose moves are "
        "corrected by the model's gradient (flow); ascent at one price for distance (wrm); or "
        "ascent in equal balls (pgd).",
        "seconds": "The time of that training. Every defence takes as many steps.",
        "radius": f"The distance of the fresh attacks, in {attack_findings.unit(subject)}.",
        "method": f"The attack that did most harm, on {len(subject.test):,} test samples.",
        **{method: attacks[method] for method in ("flow+refine", "pgd-l2", "pgd-linf")},
    }


def paired_difference(first: Tensor, second: Tensor) -> tuple[float, float]:
    """The mean of first − second over the same samples, and its standard error."""
    gaps = first.double() - second.double()
    return gaps.mean().item(), gaps.std(correction=int(len(gaps) > 1)).item() / math.sqrt(len(gaps))


def _ranked(verdicts: Sequence[Verdict]) -> list[Verdict]:
    return sorted(verdicts, key=lambda verdict: verdict.harms.mean().item())


def _written(measure: str, value: float) -> str:
    return f"{value:.1%}" if measure == "accuracy" else figure(value)


def _on_model(verdict: Verdict) -> Iterator[str]:
    clean = verdict.outcomes["clean"]
    if clean.prediction is not None:
        named, true = (
            each.unique(return_counts=True)[1].max() for each in (clean.prediction, clean.label)
        )
        if named >= 0.99 * len(clean.label) > true:
            yield (
                f"The {verdict.defence} model names one class for nearly all of the clean samples. "
                "That is hard to attack, and of no use: lower the radius, or robust.lr."
            )
    refined = verdict.outcomes.get("flow+refine")
    if refined and refined.w2 < _SPENT * verdict.radius and verdict.worst["accuracy"] != 0:
        yield (
            f"Against the {verdict.defence} model, flow+refine found a use for a distance of only "
            f"{figure(refined.w2)}. Either the model ignores what may move, or the search stalled "
            "and it is less robust than it looks. Try more evaluation.steps."
        )
    if verdict.dead > 0.02:
        yield (
            f"The {verdict.defence} model gives no gradient on {verdict.dead:.0%} of the samples, "
            "and the attacks need one. It may be less robust than it looks."
        )


def _on_judging(config: DefendConfig, verdicts: Sequence[Verdict]) -> Iterator[str]:
    if "flow+refine" not in config.evaluation.methods:
        yield "flow+refine, usually by far the strongest attack, was not run. Expect worse."
    if verdicts[0].measure == "risk" and pd.notna(verdicts[0].clean["accuracy"]):
        yield "These attacks maximised the risk. For the lowest accuracy, use --objective error."
    if config.may_have_seen_test:
        yield (
            "The test samples were drawn from your data. If the model had seen them before this "
            "run, every defence looks better than it is: give others with --test_data."
        )


def _on_lead(verdicts: Sequence[Verdict]) -> Iterator[str]:
    if len(verdicts) < 2:
        return
    best, second = _ranked(verdicts)[:2]
    lead, error = paired_difference(second.harms, best.harms)
    size = f"{figure(lead)} ± {figure(error)} in risk"
    if best.measure == "accuracy":
        size = f"{100 * lead:.1f} ± {100 * error:.1f} points"
    doubt = "That may be chance" if lead <= 2 * error else "That is from one seed"
    yield (
        f"{best.defence} leads {second.defence} by {size} (a paired standard error over test "
        f"samples). {doubt}, and at equal steps, not equal time."
    )
