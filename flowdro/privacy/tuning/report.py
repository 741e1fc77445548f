"""The contents of privacy.json, from a plan and what its mechanisms have released."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from flowdro.privacy.dp.composition import Noised, epsilon_of
from flowdro.privacy.tuning.measures import MEASURES, estimate, wrong_and_right
from flowdro.privacy.tuning.plan import FINAL, Plan
from flowdro.privacy.tuning.procedure import Outcome

# A class is all but never predicted if its recall lies below this.
_LOW_RECALL = 0.2


def privacy_of(plan: Plan, outcome: Outcome, metric: str, label_range: float) -> dict[str, Any]:
    """The guarantee and the estimate. For regression, errors are shares of the `label_range`."""
    run = plan.run(FINAL)
    alone = epsilon_of([Noised.of(FINAL, run)], plan.delta, plan.grid)
    error, interval = estimate(MEASURES[metric], outcome.histogram, plan.estimate.noise)
    return {
        "epsilon": plan.epsilon,
        "total_epsilon": plan.epsilon,
        "delta": plan.delta,
        "unit": plan.unit,
        "n": plan.n,
        "neighbours": f"one {plan.unit} added or removed",
        "accountant": "PLD",
        "grid": plan.grid,
        "sampling": run.sampling,
        "lot_size": run.lot_size,
        "steps": run.steps,
        "noise_multiplier": run.noise_multiplier,
        "training_epsilon": alone,
        "held_out": plan.held_out,
        "mechanisms": {
            "trained_on": [each._asdict() for each in plan.training],
            "held_out": [plan.estimate._asdict()],
        },
        "settings": plan.candidates[outcome.chosen] | {"noise_multiplier": run.noise_multiplier},
        "tuning": {
            "epsilon": plan.epsilon - alone,
            "candidates": plan.candidates,
            "errors": [None if e is None else e * label_range for e in outcome.errors],
        },
        "metric": metric,
        "estimated_error": error * label_range,
        "estimated_error_interval": [end * label_range for end in interval],
        "held_out_histogram": outcome.histogram.tolist(),
        "class_shares": outcome.class_shares,
        "intercept_corrected": outcome.is_unbiased,
    }


def quality_notes(privacy: Mapping[str, Any], classes: Sequence[str] | None) -> Iterator[str]:
    """What the noised histogram says against the model. It needs nothing but the release."""
    histogram, metric = np.array(privacy["held_out_histogram"]), privacy["metric"]
    noise = privacy["mechanisms"]["held_out"][0]["noise"]
    expected = privacy["n"] * privacy["held_out"]
    if histogram.sum() < expected - 4 * (expected + histogram.size * noise**2) ** 0.5:
        yield (
            f"Only about {max(histogram.sum() / expected, 0):.0%} of the data has a label that "
            "could be read. flowdro check shows why."
        )
    if not privacy["intercept_corrected"]:
        yield (
            "The intercept was not corrected, which takes the default loss and a bias in the last "
            "layer. So predictions may be biased, most of all against a rare class."
        )
    if classes is None:
        return
    counts = wrong_and_right(histogram).clip(min=0)
    sizes = counts.sum(axis=1)
    blind = {"auc": 0.5, "balanced_accuracy": 1 - 1 / len(classes)}
    blind["accuracy"] = 1 - sizes.max() / max(sizes.sum(), 1)
    if privacy["estimated_error_interval"][1] >= blind[metric]:
        yield (
            "The model is not shown to be better than always predicting one class, whose "
            f"{MEASURES[metric].name} is about {blind[metric]:.1%}. flowdro check shows whether "
            "the schema fits the data."
        )
    for name, (_, right), size in zip(classes, counts, sizes, strict=True):
        if size > 4 * noise * histogram.shape[1] ** 0.5 and right < _LOW_RECALL * size:
            yield (
                f"The model predicts {name!r} for only about {right / size:.0%} of the rows that "
                "have that class. Use its probabilities, or --metric balanced_accuracy."
            )
