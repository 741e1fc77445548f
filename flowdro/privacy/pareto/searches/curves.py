"""The default search where each trial gives a whole curve, as a training does epoch by epoch."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from gpytorch.kernels import Kernel

from flowdro.privacy.pareto.front import values_of
from flowdro.privacy.pareto.maximize import ranked
from flowdro.privacy.pareto.searches.bayesian import Evidence
from flowdro.privacy.pareto.searches.exact import SPREAD, ExactSearch
from flowdro.privacy.pareto.space import Array
from flowdro.privacy.pareto.surrogate import Surrogate, Warp, shared_by_group, trend_and_rest
from flowdro.privacy.pareto.trials import Trial

# The GP learns from so many points of each curve, and predicts a candidate's at so many lengths.
LEARNED, PREDICTED = 6, 7
# The hypervolume is summed over so many steps of ε.
STEPS = 48
# A training ends at the least length that gives this share of the gain of the longest.
ENOUGH = 0.95
# Where on their axis the first trainings end.
FIRST_LENGTH = 0.6
# The quantile of the path length that each of them aims at. Less noise bears a longer path.
FIRST_PATHS = (0.5, 0.5, 0.7, 0.9)

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


class CurveSearch(ExactSearch):
    """Maximises E[HV(P ∪ {(ε(λ, e), f(λ, e)) for e ≤ E}) − HV(P)] over settings λ and length E.

    At a given ε, the error depends above all on how far the weights can move: too short a path
    learns nothing, and too long a one gathers noise. So the GP's trend is in those two.

    The points of one training share its noise. So the GP has a term that only they have in common,
    and a candidate's whole curve is taken to be better or worse than predicted, together.

    References:
        Swersky, Snoek and Adams (2014), Freeze-Thaw Bayesian Optimization, also models whole
        training curves, for one objective.

    Example:
        >>> from flowdro.privacy.pareto.objectives import privacy_and_error
        >>> from flowdro.privacy.pareto.searches.base import SearchProblem
        >>> from flowdro.privacy.pareto.space import Integer, Real, SearchSpace
        >>> space = SearchSpace({"noise": Real(1, 9), "epochs": Integer(1, 64, log=True)})
        >>> cost = lambda s: s["epochs"] ** 0.5 / s["noise"]
        >>> CurveSearch(SearchProblem(space, privacy_and_error(), cost, "epochs"), 8).ask().settings
        {'noise': 9.0, 'epochs': 9}
    """

    initial = len(FIRST_PATHS)

    def explore(self, count: int, rng: np.random.Generator) -> Array:
        """The settings of least ε, and then some far apart whose curves end spread over ε."""
        if count == 0:
            return self._at(self._cheapest(), FIRST_LENGTH)
        points = self._at(rng.uniform(0.1, 0.9, (512, len(self.space))), FIRST_LENGTH)
        low, high = self._span
        target = low + (high - low) * (1 + count % self.initial) / (self.initial + 0.5)
        points = points[np.argsort(np.abs(self._epsilon.estimate(points) - target))[:32]]
        paths = self._paths(points)
        wanted = np.quantile(paths, FIRST_PATHS[count % self.initial])
        points = points[np.argsort(np.abs(paths - wanted))[:6]]
        tried = self._positions(self.trials("ok", "failed", "pending"))
        # Each is to be new along every axis, as in a Latin hypercube.
        gaps = np.abs(points[:, None] - tried).min(axis=1)
        return points[np.argsort(-np.log(gaps + 0.02).sum(axis=1))]

    def exploit(self, evidence: Evidence, rng: np.random.Generator) -> Array:
        error = self.objectives[1]
        learned = [point for trial in self.trials("ok") for point in self._thinned(trial)]
        points, values = self._positions(learned), values_of(learned, self.objectives)
        self._epsilon.refine(points, values[:, 0])
        costs, errors = self.objectives[0].to_latent(values[:, 0]), values[:, 1]
        groups = np.array([point.number for point in learned], dtype=float)
        # A failed trial has the worst error seen, so that the search avoids it.
        if len(failed := evidence.points[~evidence.usable]):
            points = np.vstack([points, failed])
            costs = np.append(costs, self._epsilon.estimate(failed))
            errors = np.append(errors, [errors.max()] * len(failed))
            groups = np.append(groups, [trial.number for trial in self.trials("failed")])
        warp = Warp(error.to_axis(errors))
        surrogate = Surrogate(self._grouped(points, costs, groups), warp.targets, _kernel)

        def predict(points: Array, costs: Array, nodes: Array) -> Array:
            mean, std = surrogate.predict(self._grouped(points, costs, -np.ones(len(points))))
            return np.maximum(warp.undo(mean[:, None] + std[:, None] * nodes), error.least)

        usable = [point for point in self.front.points if point.status == "ok"]
        points = self._positions(usable)
        costs = self.objectives[0].to_latent(values_of(usable, self.objectives)[:, 0])
        if len(evidence.pending):
            shares = np.linspace(0, 1, PREDICTED)
            pending = np.vstack(
                [self._at(p[None], s * p[self._axis]) for p in evidence.pending for s in shares]
            )
            expected = self._epsilon.estimate(pending)
            surrogate.believe(self._grouped(pending, expected, -np.ones(len(pending))))
            points, costs = np.vstack([points, pending]), np.append(costs, expected)
        # The front so far is that of the GP's estimates, and not of lucky draws.
        estimates = predict(points, costs, np.zeros(1))
        front = np.where(costs[:, None] <= self._levels, estimates, np.inf).min(axis=0)
        front = np.minimum(front, error.reference)

        def gain(candidates: Array) -> Array:
            return self._gains(candidates, front, predict)

        starts = self._positions(self.front.optimal)
        if self._surveying(evidence):
            ends = np.vstack([evidence.points[self.initial :], evidence.pending])
            low, high = self._neglected(self._epsilon.estimate(ends))

            def gain_within(at: Array) -> Array:
                costs = self._epsilon.estimate(at)
                astray = np.abs(costs - costs.clip(low, high))
                return np.where(astray > 0, -astray, gain(at))

            return ranked(gain_within, starts, rng)
        best = ranked(lambda at: gain(self._at(at, 1.0)), starts, rng)[:32]
        lengths = np.linspace(0, 1, 13)
        by_length = np.stack([gain(self._at(best, length)) for length in lengths], axis=1)
        enough = by_length >= by_length.max(axis=1, keepdims=True) * ENOUGH
        return self._at(best, lengths[enough.argmax(axis=1)])

    def _gains(
        self, candidates: Array, front: Array, predict: Callable[[Array, Array, Array], Array]
    ) -> Array:
        """The expected area between the `front` and each candidate's curve, where that is lower."""
        count, shares = len(candidates), np.linspace(0, 1, PREDICTED)
        lengths = (candidates[:, self._axis, None] * shares).ravel()
        points = self._at(np.repeat(candidates, PREDICTED, axis=0), lengths)
        costs = self._epsilon.estimate(points)
        errors = predict(points, costs, SPREAD * _NODES).reshape(count, PREDICTED, -1)
        errors = np.minimum.accumulate(errors, axis=1)
        costs = np.maximum.accumulate(costs.reshape(count, PREDICTED), axis=1)

        rows, passed = np.arange(count)[:, None], (costs[..., None] <= self._levels).sum(axis=1)
        below, above = (passed - 1).clip(min=0), passed.clip(max=PREDICTED - 1)
        width = np.maximum(costs[rows, above] - costs[rows, below], 1e-9)
        weight = ((self._levels - costs[rows, below]) / width).clip(0, 1)[..., None]
        curves = (1 - weight) * errors[rows, below] + weight * errors[rows, above]
        gains = np.maximum(front[:, None] - curves, 0) @ _WEIGHTS
        return (gains * (passed > 0)).sum(axis=1)

    def _neglected(self, costs: Array) -> tuple[float, float]:
        """A curve covers the ε below its end, so the range above them all counts twice."""
        gaps, high = np.diff(self._edges(costs)), self._span[1]
        if 2 * gaps[-1] >= gaps.max():
            return high - gaps[-1] / 3, high
        return super()._neglected(costs)

    def _cheapest(self) -> Array:
        """The point of least ε, in the middle of each axis on which ε does not depend."""
        point, least = self._epsilon.cheapest, self._epsilon.table.min()
        for axis in range(len(self.space)):
            (moved := point.copy())[0, axis] = 0.5
            if (self._epsilon.measure(moved)[1] <= least).any():
                point = moved
        return point

    def _thinned(self, trial: Trial) -> list[Trial]:
        """Some points of a trial, evenly along its axis, with both ends."""
        lengths = self._positions(points := trial.points)[:, self._axis]
        wanted = np.linspace(lengths[0], lengths[-1], LEARNED)
        return [points[i] for i in np.unique(np.abs(lengths[:, None] - wanted).argmin(axis=0))]

    def _positions(self, trials: list[Trial]) -> Array:
        return self.space.points([trial.settings for trial in trials])

    def _at(self, points: Array, lengths: Array | float) -> Array:
        moved = points.copy()
        moved[:, self._axis] = lengths
        return moved

    def _grouped(self, points: Array, costs: Array, groups: Array) -> Array:
        """The GP's inputs: the settings, the path length, ε and the training."""
        features, (mean, std) = self._features(points, costs), self._usual_paths
        paths = 0.5 + (self._paths(points) - mean) / (5 * std or 1)
        return np.column_stack([features[:, :-1], paths, features[:, -1], groups])

    def _paths(self, points: Array) -> Array:
        return np.log([*map(self.problem.path_length, self.space.settings(points))])

    @cached_property
    def _usual_paths(self) -> tuple[float, float]:
        """The mean and standard deviation of the log path length over the space."""
        paths = self._paths(np.random.default_rng(0).random((256, len(self.space))))
        return paths.mean(), paths.std()

    @property
    def _axis(self) -> int:
        return list(self.space.axes).index(str(self.problem.length))

    @property
    def _levels(self) -> Array:
        """The middles of equal steps over the range of ε that matters."""
        low, high = self._span
        return low + (high - low) * (np.arange(STEPS) + 0.5) / STEPS


def _kernel(features: int) -> Kernel:
    return trend_and_rest(features - 1, last=2) + shared_by_group(features - 1)
