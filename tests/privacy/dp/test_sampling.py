from collections import Counter

import numpy as np
import pytest
from scipy import stats

from flowdro.privacy.dp.sampling import fixed_lots, poisson_lots


@pytest.mark.parametrize(("n", "size"), [(24, 3), (6, 3), (4, 4)])
def test_fixed_lots_are_uniform_over_all_subsets(n, size):
    lots, mask = fixed_lots(n, size, 30_000, np.random.default_rng(0))
    counts = Counter(map(frozenset, lots.tolist()))
    assert mask is None
    assert {len(subset) for subset in counts} == {size}
    assert len(counts) == pytest.approx(stats.binom.pmf(size, n, 0.5) * 2**n)
    assert len(counts) == 1 or stats.chisquare(list(counts.values())).pvalue > 0.01


def test_poisson_lots_take_each_record_independently():
    n, rate, count = 5, 0.2, 50_000
    lots, mask = poisson_lots(n, 1, count, np.random.default_rng(0))
    subsets = np.bincount((2**lots * mask).sum(axis=1), minlength=2**n)
    sizes = np.array([subset.bit_count() for subset in range(2**n)])
    expected = count * rate**sizes * (1 - rate) ** (n - sizes)
    assert stats.chisquare(subsets, expected).pvalue > 0.01


def test_poisson_lots_are_never_cut_short():
    _, mask = poisson_lots(10_000, 1, 200_000, np.random.default_rng(0))
    # Lots are drawn five members at a time here, and six or more come up once in 1,700.
    expected = 200_000 * stats.binom.sf(5, 10_000, 1e-4)
    assert (mask.sum(axis=1) > 5).sum() == pytest.approx(expected, rel=0.3)
