"""From a model's figures on past domains, the figure that the next domain should beat.

This is a one-sided prediction bound. Its constants were chosen by the pinball loss on the design
tables of benchmarks/real_shifts.py. All figures here are harms: greater is worse.
"""

import math

import numpy as np
from scipy import stats

# The next period is expected this far from the mean towards the last, plus a part of the last step.
_PERSISTENCE, _MOMENTUM = 0.85, 0.2
# Domains that lie far from the clean figure are expected to scatter by this part of that distance.
_PRIOR_SCATTER, _PRIOR_DOMAINS = 0.3, 0.5
# With this many unordered domains, their own quantile counts as much as the normal law's.
_EVEN_BLEND = 20


def domains_needed(confidence: float) -> int:
    """The least K at which the worst of K domains bounds the next: K / (K + 1) ≥ confidence.

    Example:
        >>> domains_needed(0.9)
        9
    """
    return math.ceil(round(confidence / (1 - confidence), 6))


def prediction_bound(
    harms: np.ndarray,
    errors: np.ndarray,
    clean: float,
    confidence: float,
    *,
    ordered: bool,
    allowance: float = 0.0,
) -> float:
    """The harm that the next domain stays below with probability `confidence`.

    It is the expected harm plus a quantile of Student's t times the spread of past surprises. Half
    an imagined domain is added to those, so that two domains that happen to agree prove little.

    Args:
        harms: The harm in each past domain, oldest first if `ordered`.
        errors: Their standard errors.
        clean: The harm on the test data.
        allowance: The standard deviation of changes that `harms` cannot show.

    References:
        Meeker, Hahn and Escobar (2017), Statistical Intervals, chapters 4 and 5.
    """
    count = len(harms)
    if ordered:
        means = harms.cumsum() / np.arange(1, count + 1)
        steps = np.diff(harms, prepend=harms[0])
        forecasts = means + _PERSISTENCE * (harms - means) + _MOMENTUM * steps
        expected, squares = forecasts[-1], np.square(harms[1:] - forecasts[:-1]).sum()
    else:
        expected, squares = harms.mean(), (count + 1) * harms.var()
    prior = np.square(errors).mean() + _PRIOR_SCATTER**2 * np.square(harms - clean).mean()
    freedom = count - 1 + _PRIOR_DOMAINS
    spread = math.sqrt((squares + _PRIOR_DOMAINS * prior) / freedom + allowance**2)
    bound = expected + stats.t.ppf(confidence, freedom) * spread
    if ordered or allowance or count < domains_needed(confidence):
        return float(bound)
    # Sites are often skewed: a few are far worse than the rest.
    own = np.quantile(harms, confidence, method="weibull")
    return float(bound + (own - bound) * count / (count + _EVEN_BLEND))
