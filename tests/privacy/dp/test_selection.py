import dp_accounting as dp
import numpy as np
import pytest

from flowdro.privacy.dp.sampled_gaussian import SampledGaussian
from flowdro.privacy.dp.selection import Selection


@pytest.mark.parametrize(("shape", "total"), [(0, 2.07), (1, 2.60)])
def test_the_cost_of_64_candidates_at_epsilon_1(shape, total):
    """Papernot and Steinke's bound, for a curve near that of DP-SGD."""
    found = Selection.within(total, 1e-5, 64, shape)
    assert total - 1e-3 < found.epsilon(1e-5) <= total
    assert found.candidate_epsilon(1e-5) == pytest.approx(1, rel=0.08)


def test_the_dearest_final_training_is_composed_with_the_selection():
    found = Selection.within(1.2, 1e-5, 8, 1)
    finals = [SampledGaussian(100, 100, 4, noise, "poisson") for noise in (9, 4, 6)]
    selecting = dp.dp_event.RepeatAndSelectDpEvent(dp.ZCDpEvent(found.rho), 8, 1)
    both = dp.rdp.RdpAccountant(found.orders).compose(selecting).compose(dp.GaussianDpEvent(2))
    assert found.epsilon(1e-5, finals) == pytest.approx(both.get_epsilon(1e-5))


def test_the_count_has_the_law_that_is_accounted_for():
    geometric, logarithmic = (Selection(8, shape, 1, [2]).count_law() for shape in (1, 0))
    assert geometric[:50] == pytest.approx((7 / 8) ** np.arange(50) / 8)
    counts = np.arange(1, len(logarithmic) + 1)
    ratio = 2 * logarithmic[1] / logarithmic[0]
    assert logarithmic == pytest.approx(ratio**counts / counts / -np.log1p(-ratio))
    assert logarithmic @ counts == pytest.approx(8)
