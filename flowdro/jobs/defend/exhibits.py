"""Choosing what a defence's figures show, and captioning them."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
import torch

from flowdro.evaluation.outcome import Outcome
from flowdro.jobs.defend.findings import Verdict
from flowdro.jobs.subjects.subject import Subject
from flowdro.runs.figures import defences
from flowdro.runs.figures.canvas import Exhibit, short
from flowdro.runs.figures.galleries import Row, gallery

_COLUMNS = 8


def exhibits(
    subject: Subject, verdicts: Sequence[Verdict], table: pd.DataFrame
) -> Iterator[Exhibit]:
    """Every figure that suits the data. `verdicts` are those at the greatest radius."""
    radius = verdicts[0].radius
    caption = (
        f"Each defence under each fresh attack at radius {radius:g}, with standard errors over the "
        "test samples."
    )
    yield "defences", caption, partial(defences.by_attack, table[table["radius"] == radius])
    if table["radius"].nunique() > 1:
        caption = "Each defence under its strongest fresh attack, against that attack's radius."
        yield "radii", caption, partial(defences.overlay, {"": table})
    if subject.schema.kind == "image":
        caption = (
            f"What the strongest attack at radius {radius:g} does to the same samples against each "
            "defence: the prediction, red if wrong, and the distance moved. These are samples "
            "that most of the attacks move; many others are left alone."
        )
        yield "examples", caption, partial(gallery, list(_examples(subject, verdicts)))


def _examples(subject: Subject, verdicts: Sequence[Verdict]) -> Iterator[Row]:
    clean, domain = verdicts[0].outcomes["clean"], subject.problem.target.domain
    attacked = {each.defence: each.outcomes[each.worst["method"]] for each in verdicts}
    moves = torch.stack([outcome.cost[: len(clean.moved)] > 0 for outcome in attacked.values()])
    chosen = moves.sum(dim=0).argsort(descending=True, stable=True)[:_COLUMNS]

    def standard(outcome: Outcome) -> torch.Tensor:
        return domain.standardise(outcome.moved[chosen].to(domain.scale.device)).cpu()

    def name(index: torch.Tensor) -> str:
        return short(subject.class_name(int(index)), 10)

    low, high = standard(clean).min().clamp(max=0), standard(clean).max().clamp(min=1)
    for title, outcome in {"clean": clean, **attacked}.items():
        captions = [f"({cost.sqrt():.2g})" for cost in outcome.cost[chosen]]
        wrong = [False] * len(chosen)
        if outcome is clean:
            classifies = clean.prediction is not None
            captions = [name(label) if classifies else "" for label in clean.label[chosen]]
        elif outcome.prediction is not None and outcome.wrong is not None:
            guesses = zip(outcome.prediction[chosen], captions, strict=True)
            captions = [f"{name(guess)} {distance}" for guess, distance in guesses]
            wrong = outcome.wrong[chosen].tolist()
        yield Row(title, ((standard(outcome) - low) / (high - low)).numpy(), captions, wrong)
