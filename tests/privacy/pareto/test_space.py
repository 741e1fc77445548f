import numpy as np
import pytest

from flowdro.privacy.pareto.space import Categorical, Integer, Real, SearchSpace

SPACE = SearchSpace(
    {
        "rate": Real(1e-3, 10, log=True),
        "shift": Real(-1, 1),
        "depth": Integer(1, 4),
        "lot": Integer(8, 512, log=True),
        "hidden": Categorical([[8], [8, 8], "none"]),
    }
)


def test_the_corners_of_the_cube_are_the_ends_of_the_ranges():
    low, high = SPACE.settings(np.array([[0.0] * 5, [1.0] * 5]))
    assert list(low.values()) == [1e-3, -1, 1, 8, [8]]
    assert list(high.values()) == [10, 1, 4, 512, "none"]
    assert type(low["lot"]) is int


def test_settings_and_points_are_inverse_and_share_their_features():
    points = np.random.default_rng(0).random((200, 5))
    snapped = SPACE.points(SPACE.settings(points))
    np.testing.assert_allclose(SPACE.features(snapped), SPACE.features(points), atol=1e-12)
    np.testing.assert_allclose(SPACE.points(SPACE.settings(snapped)), snapped, atol=1e-12)


def test_axes_are_even():
    assert Real(0.01, 100, log=True).values(np.array([0.25, 0.5])) == pytest.approx([0.1, 1])
    assert np.bincount(Integer(0, 3).values((np.arange(400) + 0.5) / 400)).tolist() == [100] * 4
