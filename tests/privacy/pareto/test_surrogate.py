import numpy as np
import torch

from flowdro.privacy.dp import sparse_vector
from flowdro.privacy.pareto.epsilon_surrogate import EpsilonSurrogate
from flowdro.privacy.pareto.maximize import ranked
from flowdro.privacy.pareto.objectives import Objective
from flowdro.privacy.pareto.space import Integer, Real, SearchSpace
from flowdro.privacy.pareto.surrogate import Surrogate, Warp


def test_predictions_are_botorchs_posterior_on_all_the_points():
    rng = np.random.default_rng(0)
    x, new = rng.random((120, 3)), rng.random((20, 3))
    surrogate = Surrogate(x, 5 + 3 * np.sin(6 * x[:, 0]) + rng.normal(0, 0.1, 120))
    mean, std = surrogate.predict(new)
    posterior = surrogate.model.posterior(torch.from_numpy(new))
    np.testing.assert_allclose(mean, posterior.mean[:, 0], rtol=1e-6)
    np.testing.assert_allclose(std, posterior.variance[:, 0].sqrt(), rtol=1e-5)
    np.testing.assert_allclose(mean, 5 + 3 * np.sin(6 * new[:, 0]), atol=0.2)

    surrogate.believe(new)
    np.testing.assert_allclose(surrogate.predict(new)[0], mean, rtol=1e-6)
    assert (surrogate.predict(new)[1] < std).all()


def test_the_epsilon_surrogate_follows_the_oracle():
    space = SearchSpace({"noise": Real(0.1, 20, log=True), "bound": Integer(1, 15)})
    surrogate = EpsilonSurrogate(
        space, Objective("epsilon", 500, "log"), lambda s: sparse_vector.epsilon(**s)
    )
    points, exact = surrogate.measure(np.random.default_rng(0).random((200, 2)))
    assert np.median(np.abs(surrogate.estimate(points) - exact)) < 0.02


def test_the_warp_can_be_undone():
    errors = np.array([0.16, 0.161, 0.165, 0.18, 0.19, 0.24, 0.7])
    warp = Warp(errors)
    np.testing.assert_allclose(warp.undo(warp.targets), errors)


def test_the_maximiser_finds_a_peak_on_a_face_of_the_cube():
    peak = np.array([0.3, 1.0, 0.62, 0.0, 0.9])
    rng = np.random.default_rng(0)
    best = ranked(lambda x: -np.square(x - peak).sum(axis=1), np.full((1, 5), 0.5), rng)[0]
    np.testing.assert_allclose(best, peak, atol=0.02)
