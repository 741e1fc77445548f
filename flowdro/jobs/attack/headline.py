"""The report's opening: the worst that was found, and what a reader needs to take it rightly."""

from collections.abc import Iterator

from scipy.stats import binomtest
from torch import Tensor

from flowdro.attacks.comparison import Comparison
from flowdro.jobs.experiment.bracket import rounded_down
from flowdro.problem.problem import Problem
from flowdro.problem.worst_error import bought_mistakes
from flowdro.reporting.summary import figure

# Below this many test samples, a figure means little without its count.
_FEW = 100
# From this share of one class on, the accuracy hides what happens to the others.
_IMBALANCED = 0.7


def headline(problem: Problem, comparison: Comparison, mistakes: Tensor | None) -> str:
    """The worst that any method found, beside the certified bound or else as a lower bound.

    Args:
        mistakes: For a classifier, each sample's squared distance to its nearest known mistake.
    """
    if comparison.strongest()["method"] == "clean" and not (
        mistakes is not None and mistakes[mistakes > 0].isfinite().any()
    ):
        return "No attack kept to its distance and the bounds, so this run shows no worst case."
    if mistakes is None:
        sentences = _on_regression(problem, comparison)
    else:
        sentences = _on_classifier(problem, comparison, mistakes)
    if comparison.certified:
        return " ".join(sentences)
    bound = "This is the worst that any method found, so it is a lower bound: the true worst case "
    return " ".join([*sentences, bound + "may be worse."])


def _on_classifier(problem: Problem, comparison: Comparison, mistakes: Tensor) -> Iterator[str]:
    clean, row = comparison.results["clean"], comparison.strongest("error")
    before, after = ~clean.mistaken, ~comparison.results[row["method"]].mistaken
    w2, source = row["w2"], row["method"]
    if (~(bought := bought_mistakes(mistakes, comparison.distance))).sum() < after.sum():
        after, source = ~bought, "each sample's nearest mistake, in radius_curve.csv"
        w2 = mistakes.where(bought, 0).double().mean().sqrt().item()
    subject = f"the accuracy of {problem.background.name}"
    if comparison.certified:
        yield (
            f"Under any shift of radius {comparison.distance:.4g} {subject} stays at "
            f"{rounded_down(comparison.certified)} or above, and we found one that leaves "
            f"{_share(after)}."
        )
        subject = "the accuracy"
    yield (
        f"Moving the test data by a W2 distance of {figure(w2)} takes {subject} from "
        f"{_share(before)} to {_share(after)} ({source})."
    )
    if (riskiest := comparison.strongest("risk"))["method"] != "clean" and (
        comparison.objective == "risk"
    ):
        yield (
            f"Within that radius its risk goes from {figure(clean.harm('risk'))} to "
            f"{figure(riskiest['risk'])} ({riskiest['method']})."
        )
    if len(after) < _FEW:
        low, high = binomtest(int(after.sum()), len(after)).proportion_ci()
        yield (
            f"That is {int(after.sum())} right of only {len(after)} test samples, so the 95% "
            f"interval of the worst accuracy runs from {low:.0%} to {high:.0%}."
        )
    labels = clean.label.view(-1).long()
    classes, counts = labels.unique(return_counts=True)
    if _IMBALANCED <= (commonest := counts.max().item() / len(labels)) < 1:
        common, rare = int(classes[counts.argmax()]), int(classes[counts.argmin()])
        yield (
            f"The classes are imbalanced: always naming {problem.class_name(common)!r} gives "
            f"{commonest:.1%}, and the recall of {problem.class_name(rare)!r} goes from "
            f"{_share(before[labels == rare])} to {_share(after[labels == rare])} of its "
            f"{int(counts.min()):,} test samples."
        )


def _on_regression(problem: Problem, comparison: Comparison) -> Iterator[str]:
    clean, row = comparison.table.iloc[0], comparison.strongest()
    rmse = ""
    if "rmse" in row:
        rmse = f" and its RMSE from {figure(clean['rmse'])} to {figure(row['rmse'])}"
    yield (
        f"Moving the test data by a W2 distance of {figure(row['w2'])} takes the risk of "
        f"{problem.background.name} from {figure(clean['risk'])} to {figure(row['risk'])}{rmse} "
        f"({row['method']})."
    )
    labels = comparison.results["clean"].label.double()
    if len(labels) < _FEW:
        yield (
            f"That is from only {len(labels)} test samples, so the 95% interval of the worst risk "
            f"is about {figure(row['risk'])} ± {figure(2 * row['risk_se'])}."
        )
    spread = labels.var(dim=0, correction=0).mean().sqrt().item()
    if rmse and 0 < 0.97 * spread <= clean["rmse"]:
        yield (
            "On the clean data the model is no better than the labels' mean, whose RMSE is "
            f"{figure(spread)}, so a small rise says nothing of robustness."
        )


def _share(right: Tensor) -> str:
    return f"{right.double().mean():.1%}"
