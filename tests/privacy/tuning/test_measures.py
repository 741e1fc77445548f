import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn import metrics

from flowdro.privacy.dp.noise import noised
from flowdro.privacy.tuning import intercept
from flowdro.privacy.tuning.measures import MEASURES, estimate


def scored(n, rng):
    """A fifth are positive, and the two classes' logits are normal around ∓1."""
    y = (rng.random(n) < 0.2).astype(int)
    return np.column_stack([np.zeros(n), rng.normal(2 * y - 1, 1)]), y


@pytest.mark.parametrize("name", MEASURES)
def test_a_histogram_gives_scikit_learns_figure_and_each_row_adds_at_most_1(name):
    rng, measure = np.random.default_rng(0), MEASURES[name]
    (outputs, y), weights = scored(4000, rng), rng.random(4000)
    if name == "mae":
        outputs, y = outputs[:, 1:], rng.uniform(-1, 1, 4000)
        expected = metrics.mean_absolute_error(y, outputs.clip(-1, 1), sample_weight=weights) / 2
    elif name == "auc":
        expected = 1 - metrics.roc_auc_score(y, outputs[:, 1], sample_weight=weights)
    else:
        score = getattr(metrics, f"{name}_score")
        expected = 1 - score(y, outputs.argmax(axis=1), sample_weight=weights)
    found = measure.error(measure.histogram(outputs, y, weights))
    assert found == pytest.approx(expected, abs=2e-3 if name == "auc" else 1e-9)
    for row in range(20):
        one = measure.histogram(outputs[[row]] * 10.0**row, y[[row]], np.ones(1))
        assert np.linalg.norm(one) <= 1 + 1e-12


@pytest.mark.parametrize(
    ("name", "truth"),
    [("accuracy", norm.sf(1)), ("balanced_accuracy", norm.sf(1)), ("auc", norm.sf(2**0.5))],
)
@pytest.mark.parametrize(("n", "std"), [(3000, 3), (600, 10)])
def test_the_interval_covers_the_true_error(name, truth, n, std):
    rng, measure, covered = np.random.default_rng(0), MEASURES[name], 0
    for _ in range(300):
        histogram = measure.histogram(*scored(n, rng), np.ones(n))
        _, (low, high) = estimate(measure, noised(histogram, std, rng), std)
        covered += low <= truth <= high
    assert covered >= 0.9 * 300


def test_offsets_make_the_mean_probabilities_the_classes_shares():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3))
    y = (logits + rng.gumbel(size=logits.shape) + np.array([2, 0, -1])).argmax(axis=1)
    offsets = intercept.logit_offsets(logits, y, np.ones(len(y)), 1.0, 3, rng)
    shares = np.bincount(y) / len(y)
    assert softmax(logits + offsets, axis=1).mean(axis=0) == pytest.approx(shares, rel=0.1)
