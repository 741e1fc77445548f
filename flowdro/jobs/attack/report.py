"""What an attack found, in words: all that the reader should know beside the headline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from flowdro.api.worst_case import WorstCase
from flowdro.attacks.comparison import EXACT, NO_GRADIENTS, Comparison
from flowdro.datamodules.core.iteration import examples
from flowdro.flows.flow import Flow
from flowdro.jobs.attack.config import AttackConfig
from flowdro.problem.preflight import zero_gradient_share
from flowdro.problem.problem import Problem
from flowdro.reporting.summary import figure


@dataclass(frozen=True)
class TrainedFlow:
    """A flow, the name of its stages and files, and the seconds that its training took."""

    stage: str
    worst: WorstCase
    seconds: float

    @property
    def file(self) -> str:
        """Where it lies in the run folder."""
        return f"flows/{self.stage}.safetensors"


@dataclass(frozen=True)
class BudgetResult:
    """The flows of one budget by the names of their rows, and every attack beside them."""

    name: str
    flows: dict[str, TrainedFlow]
    comparison: Comparison

    @property
    def table(self) -> pd.DataFrame:
        """Its rows of results.csv."""
        comparison = self.comparison
        seconds = {name: flow.seconds for name, flow in self.flows.items()}
        for name, attack in comparison.attacks.items():
            if attack.needs_flow and comparison.best_flow:
                seconds.setdefault(name, seconds[comparison.best_flow])
        methods = comparison.table["method"]
        return comparison.table.assign(train_seconds=[seconds.get(name, 0.0) for name in methods])


def columns(problem: Problem, table: pd.DataFrame) -> list[str]:
    """The columns that the terminal shows."""
    by_class = ["balanced_accuracy", "auc"] * (problem.rows is not None)
    costs = ["gradients"] * problem.target.differentiable + ["seconds"]
    flags = ["admissible"] * (not table["admissible"].all())
    return ["method", "radius", "w2", "risk", "accuracy", *by_class, "rmse", *costs, *flags]


def notes(
    config: AttackConfig, problem: Problem, found: Sequence[BudgetResult], more: Sequence[str]
) -> list[str]:
    """The caveats, the gravest first, with some `more` on the worst case itself."""
    last = found[-1].comparison
    return [
        *(warning for each in found for warning in each.comparison.warnings()),
        *_on_model(config, problem, last),
        *more,
        *(note for each in found for note in _on_distances(each)),
        *_on_attack(last),
        *_on_left_out(config, problem, last),
        *problem.background.notes,
    ]


def key_figures(found: Sequence[BudgetResult]) -> dict[str, float]:
    """The strongest attack at each budget, and at the greatest under names that all runs share."""
    groups = {f"worst/{each.name}": each for each in found} | {"worst": found[-1]}
    return {
        f"{group}/{name}": float(value)
        for group, each in groups.items()
        for name, value in each.comparison.strongest().dropna().items()
        if name in ("w2", "risk", "accuracy", "rmse")
    }


def glossary(problem: Problem) -> dict[str, str]:
    """What the table's columns mean."""
    return {
        "radius": "The distance that was asked for.",
        "w2": f"The root-mean-square distance that was measured, in {problem.unit}. It is the "
        "cost of one coupling, so the true W2 distance is at most this.",
        "risk": f"The mean loss ({problem.background.loss}) over the test samples.",
        "balanced_accuracy": "The mean over the classes of the share that is classified rightly.",
        "auc": "The area under the ROC curve: the mean of each class's against the rest.",
        "share of the damage": "What the attack would lose if this column alone were put back, as "
        "a share of that loss over all columns.",
        "typical change": "The median size of the change in the rows that moved, in its own units.",
        "rmse": "The root-mean-square error, in the label's own units.",
        "seconds": "The time to attack the test set once, with no training or search.",
        "gradients": "The gradients of the model that the attack took for each sample.",
        "risk_se": "A standard error over test samples. It leaves out the luck of the seed.",
        "top_tenth_share": "The share of the squared distance spent on the most moved tenth.",
        "admissible": "Whether the attack kept to the bounds, and within the distance. Only "
        "such a row is quoted.",
        "train_seconds": "The time to train and calibrate the flow, or the one it starts from.",
    }


def _on_model(config: AttackConfig, problem: Problem, comparison: Comparison) -> Iterator[str]:
    clean, target = comparison.results["clean"], problem.target
    if clean.wrong is not None:
        accuracy = 1 - clean.wrong.float().mean()
        commonest = clean.label.unique(return_counts=True)[1].max() / len(clean.label)
        if accuracy <= commonest < 1:
            yield (
                f"The model is right on {accuracy:.1%} of the clean data, and always naming the "
                f"commonest class gives {commonest:.1%}. Check its weights, its normalisation and "
                "the order of its classes."
            )
        elif problem.rows is not None and commonest < 1:
            yield (
                f"Always naming the commonest class gives {commonest:.1%} under any shift. Below "
                "that floor, the model does worse than no model."
            )
    x, y = examples(problem.test, 256, target.device)
    is_judged_by_gradients = target.differentiable and "black-box" not in comparison.results
    if is_judged_by_gradients and (dead := zero_gradient_share(target, x, y)) > 0.02:
        yield (
            f"The loss has no gradient on {dead:.0%} of the samples. Every method here follows "
            "gradients, so the model may look more robust than it is. Add the method black-box."
        )
    if config.may_have_seen_test:
        yield (
            "The test set is a random share of the data. If the model was trained on those "
            "samples, every figure flatters it: give samples it has not seen, with --test_data."
        )


def _on_left_out(config: AttackConfig, problem: Problem, comparison: Comparison) -> Iterator[str]:
    reasons = comparison.left_out
    yield from (
        f"{name} is left out: {why}." for name, why in reasons.items() if why != NO_GRADIENTS
    )
    if not problem.target.differentiable:
        names = [*config.flows, *(name for name in reasons if reasons[name] == NO_GRADIENTS)]
        if names:
            yield f"These are left out, since the model has no gradients: {', '.join(names)}."


def _on_distances(found: BudgetResult) -> Iterator[str]:
    comparison = found.comparison
    radius, wanted = comparison.radius, comparison.distance
    for name, trained in found.flows.items():
        flow, w2 = trained.worst._flow, comparison.results[name].w2
        if isinstance(flow, Flow) and not 0.5 < (stretch := flow.stretch.item()) < 2:
            yield (
                f"At radius {radius:g} the {name}'s training missed the distance, and calibration "
                f"scaled its moves by {stretch:.3g}. Its row understates it: train it for longer."
            )
        if radius and abs(w2 / radius - 1) > 0.05:
            others = "match that" if wanted == w2 else f"were given {wanted:.4g}"
            yield (
                f"At radius {radius:g} the {name}, calibrated on validation data, moves the test "
                f"data by {figure(w2)}. The other methods {others}."
            )
            if w2 < 0.8 * radius and isinstance(flow, Flow) and flow.gate != "none":
                yield "The flow's gate may have shut. Try more flow.steps, or --flow.gated false."
    for method, result in comparison.results.items():
        if (
            method not in ("clean", *found.flows)
            and result.w2 < 0.99 * wanted
            and not (method == EXACT or (method == "black-box" and result.w2 > 0.9 * wanted))
        ):
            spent = result.wrong is not None and bool(result.wrong.all())
            yield (
                f"{method} moves the data by {figure(result.w2)} where {figure(wanted)} was "
                + ("allowed: it needs no more to get every sample wrong." if spent else "wanted.")
            )


def _on_attack(comparison: Comparison) -> Iterator[str]:
    row = comparison.strongest()
    if row["w2"] == 0:
        return
    if pd.notna(row["accuracy"]) and comparison.objective == "risk":
        yield (
            "The table's attacks maximised the risk, so their accuracies are not their lowest. "
            "To set them all against the accuracy, use --objective error."
        )
    yield (
        f"Under {row['method']}, the most moved tenth of the samples take "
        f"{row['top_tenth_share']:.0%} of the budget."
    )
