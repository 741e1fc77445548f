"""From certified radii to bounds on the worst case: of the test set, and of the population.

With c(x) at most the distance from x to an adversarial example, the error within a W₂ radius r is
at most λr² + E[(1 − λc²)₊] for every λ ≥ 0.

References:
    Gao and Kleywegt (2023), https://arxiv.org/abs/1604.02199
"""

import math

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import rel_entr
from torch import Tensor

from flowdro.metrics.base import Answers, Metric
from flowdro.metrics.options import Options

# The values of 1/√λ that the population's bound tries, as multiples of the radius.
_REACHES = 2 ** (np.arange(1, 17) / 3)


def certified_options(
    metric: Metric, clean: Answers, radii: Tensor, weights: Tensor | None
) -> Options:
    """More than an attacker can do: any other decision, at just the certified radius.

    Their `limit` therefore bounds a metric that `is_certifiable`.

    Example:
        >>> from flowdro.metrics.accuracy import Accuracy
        >>> label = torch.zeros(4, dtype=torch.long)
        >>> clean, radii = Answers(label, 0 * label, label), torch.tensor([0.0, 1.0, 2.0, 9.0])
        >>> certified_options(Accuracy("accuracy", "ab"), clean, radii, None).limit(1.0)
        0.3125
    """
    any_wrong = (clean.label + 1) % len(metric.classes)
    decisions = [any_wrong, *(torch.full_like(any_wrong, each) for each in metric.target_classes())]
    answers = [clean, *(Answers(clean.label, clean.loss, each) for each in decisions)]
    squares = radii.double().square()
    costs = torch.stack([torch.zeros_like(squares), *[squares] * len(decisions)], dim=1)
    return Options(metric, answers, costs, weights)


def reach(radii: Tensor, radius: float, scales: Tensor) -> float:
    """The radius of the first sample that the budget cannot move, as a multiple of its scale.

    Samples are moved in the order of that multiple. If all can be, it is infinite.
    """
    budget = len(radii) * radius**2
    radii, scales = radii.double()[scales > 0], scales[scales > 0]
    ranked, order = (radii / scales).sort()
    beyond = ranked[radii[order].square().cumsum(dim=0) > budget]
    return beyond[0].item() if len(beyond) else math.inf


def population_accuracy(radii: Tensor, radius: float, confidence: float) -> float:
    """The same for the distribution that the samples were drawn from, with that confidence.

    The confidence is shared among a few λ that depend on the radius alone. The limit on each mean
    rises with every term, so it holds however the radii were cut short.
    """
    squares, level = radii.double().square().numpy(), (1 - confidence) / len(_REACHES)
    if radius == 0:
        return 1 - _upper_limit(float((squares == 0).mean()), len(squares), 1 - confidence)
    means = ((1 - squares / (each * radius) ** 2).clip(min=0).mean() for each in _REACHES)
    errors = [_upper_limit(mean, len(squares), level) for mean in means] + _REACHES**-2.0
    return max(1 - float(errors.min()), 0.0)


def _upper_limit(mean: float, count: int, level: float) -> float:
    """Hoeffding's limit in its KL form, for the expectation of `count` values in [0, 1]."""

    def excess(limit: float) -> float:
        return count * (rel_entr(mean, limit) + rel_entr(1 - mean, 1 - limit)) + math.log(level)

    top = 1 - 1e-15
    return 1.0 if mean >= top or excess(top) <= 0 else brentq(excess, mean, top) + 1e-9
