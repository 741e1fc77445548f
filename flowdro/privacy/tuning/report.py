"""The contents of privacy.json, from a plan and what its mechanisms have released."""

from collections.abc import Iterator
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
    labelled = _labelled_share(plan, outcome.histogram)
    # The model may be wrong on every row whose label could not be read.
    interval[1] = labelled * interval[1] + 1 - labelled
    return {
        "warnings": [*_warnings(plan, outcome, metric, labelled, interval[1])],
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


def _labelled_share(plan: Plan, histogram: np.ndarray) -> float:
    """The share of the units that have a label, or 1 if chance explains any shortfall."""
    expected = plan.n * plan.held_out
    spread = (expected + histogram.size * plan.estimate.noise**2) ** 0.5
    return (
        float(max(histogram.sum() / expected, 0)) if histogram.sum() < expected - 4 * spread else 1
    )


def _warnings(
    plan: Plan, outcome: Outcome, metric: str, labelled: float, worst: float
) -> Iterator[str]:
    """What the noised histogram says against the model. Classes go by number: no user's text."""
    if labelled < 1:
        yield (
            f"Only about {labelled:.0%} of the data has a declared label. The estimated error is "
            "that of those rows, and its interval's upper end counts the others as errors. "
            "flowdro check shows them."
        )
    if not outcome.is_unbiased:
        yield (
            "The intercept was not corrected, which takes the default loss and a bias in the last "
            "layer. So predictions may be biased, most of all against a rare class."
        )
    counts = wrong_and_right(outcome.histogram).clip(min=0)
    sizes = counts.sum(axis=1)
    noise = plan.estimate.noise * outcome.histogram.shape[1] ** 0.5
    if metric == "mae":
        if sizes[1] > 3 * noise:
            yield (
                f"About {sizes[1] / sizes.sum():.0%} of the labels lie outside their range, so the "
                "real error is larger than the estimate, by any amount. Widen the range."
            )
        return
    blind = {"auc": 0.5, "balanced_accuracy": 1 - 1 / len(sizes)}
    blind["accuracy"] = 1 - sizes.max() / max(sizes.sum(), 1)
    if worst >= blind[metric]:
        yield (
            "The model is not shown to be better than always predicting one class, whose "
            f"{MEASURES[metric].name} is about {blind[metric]:.1%}. flowdro check shows whether "
            "the schema fits the data."
        )
    rare = sizes < 3 * noise
    if rare.any():
        yield (
            f"Few or no held-out rows have {_numbered(rare)}, on which the estimate says nothing. "
            "flowdro check shows whether the labels are spelled as declared."
        )
    missed = ~rare & (counts[:, 1] < _LOW_RECALL * sizes)
    if missed.any():
        yield (
            f"The model finds only about {counts[missed, 1].sum() / sizes[missed].sum():.0%} of "
            f"the rows of {_numbered(missed)}. Use its probabilities, or the metric "
            "balanced_accuracy."
        )


def _numbered(chosen: np.ndarray) -> str:
    numbers = ", ".join(str(index + 1) for index in np.flatnonzero(chosen))
    return f"declared class no. {numbers} of {len(chosen)}"
