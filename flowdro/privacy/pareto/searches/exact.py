"""The default search, which spends no trial on learning ε: that is known before any training."""

import itertools
from functools import cached_property

import numpy as np

from flowdro.base.errors import InputError
from flowdro.privacy.pareto.acquisition import NORMAL_NODES, expected_gain
from flowdro.privacy.pareto.dominance import open_boxes
from flowdro.privacy.pareto.epsilon_surrogate import EpsilonSurrogate
from flowdro.privacy.pareto.maximize import ranked
from flowdro.privacy.pareto.objectives import on_axes
from flowdro.privacy.pareto.searches.base import SearchProblem
from flowdro.privacy.pareto.searches.bayesian import BayesianSearch, Evidence
from flowdro.privacy.pareto.space import Array
from flowdro.privacy.pareto.surrogate import Surrogate, Warp, trend_and_rest

# The best candidates have ε computed exactly, until one keeps this share of the next one's gain.
FINALISTS, GOOD_ENOUGH = 3, 0.9
# The share of the GP's spread that counts. A trial is also a point of the front, so one that only
# explores is lost, and the full spread sends many to settings that learn nothing.
SPREAD = 0.6
# Every so many trials, one goes where ε is least covered. A few poor first trials can otherwise
# convince the GP that a whole range of ε has nothing to offer.
SURVEY_EVERY = 4


class ExactSearch(BayesianSearch):
    """Maximises E[HV(P ∪ {(ε(λ), f(λ))}) − HV(P)], with ε from its oracle and a GP f of the error.

    Error falls with ε above all, so the GP gets ε as an input and learns the rest as a correction.
    The gain is measured against the GP's estimate of each trial, and not against lucky draws.

    References:
        None describes it. It varies DPareto's search, for which see `HVPoISearch`.

    Example:
        >>> from flowdro import Real, pareto_search
        >>> search = pareto_search({"noise": Real(1, 9)}, privacy=lambda s: 1 / s["noise"])
        >>> search.ask().settings  # The first trial has the least ε.
        {'noise': 9.0}
    """

    initial = 6

    def __init__(self, problem: SearchProblem, budget: int, seed: int = 0) -> None:
        super().__init__(problem, budget, seed)
        if problem.known is None:
            raise InputError("the exact search needs a privacy oracle of its own. Use nehvi.")
        self._epsilon = EpsilonSurrogate(self.space, self.objectives[0], problem.known)

    def explore(self, count: int, rng: np.random.Generator) -> Array:
        """Random points, with ε spread evenly from the least that is reachable and of interest."""
        points = np.vstack([self._epsilon.cheapest, rng.random((256, len(self.space)))])
        costs = np.hstack([self._epsilon.table.min(), self._epsilon.estimate(points[1:])])
        low, high = self._span
        target = low + (high - low) * (count % self.initial) / self.initial
        return points[np.argsort(np.abs(costs - target), kind="stable")]

    def exploit(self, evidence: Evidence, rng: np.random.Generator) -> Array:
        first, *others = self.objectives
        epsilon = self._epsilon
        epsilon.refine(evidence.points[evidence.usable], evidence.values[evidence.usable, 0])
        costs = np.where(
            evidence.usable,
            first.to_latent(evidence.values[:, 0]),
            epsilon.estimate(evidence.points),
        )
        features = self._features(evidence.points, costs)
        warps = [Warp(column) for column in on_axes(others, evidence.values[:, 1:]).T]
        surrogates = [Surrogate(features, warp.targets, trend_and_rest) for warp in warps]

        def outcomes(points: Array, costs: Array, nodes: Array) -> list[Array]:
            features = self._features(points, costs)
            columns = [first.to_axis(first.from_latent(costs))[:, None]]
            for objective, warp, surrogate in zip(others, warps, surrogates, strict=True):
                mean, std = surrogate.predict(features)
                possible = warp.undo(mean[:, None] + std[:, None] * nodes)
                columns.append(np.maximum(possible, objective.least))
            return columns

        points, costs = evidence.points[evidence.usable], costs[evidence.usable]
        if len(evidence.pending):
            expected = epsilon.estimate(evidence.pending)
            for surrogate in surrogates:
                surrogate.believe(self._features(evidence.pending, expected))
            points, costs = np.vstack([points, evidence.pending]), np.hstack([costs, expected])
        boxes = open_boxes(np.hstack(outcomes(points, costs, np.zeros(1))), self.reference)

        surveying = self._surveying(evidence)
        low, high = self._neglected(costs[self.initial :]) if surveying else (-np.inf, np.inf)

        def gain(points: Array, costs: Array) -> Array:
            value = expected_gain(outcomes(points, costs, SPREAD * NORMAL_NODES), boxes)
            if surveying:
                # Where the GP expects no gain at all, its most hopeful guess is the one to test.
                value -= 1e-6 * np.hstack(outcomes(points, costs, -np.ones(1))[1:]).sum(axis=1)
            astray = np.abs(costs - costs.clip(low, high))
            # While nothing is expected to reach the box, a smaller ε is the way towards it.
            return np.where(astray > 0, -1 - astray, value - 1e-15 * costs)

        candidates = ranked(lambda at: gain(at, epsilon.estimate(at)), evidence.optimal, rng)
        best, most = candidates[:0], -np.inf
        for point, _ in itertools.islice(self.new(candidates), FINALISTS):
            if most >= GOOD_ENOUGH * gain(point[None], epsilon.estimate(point[None]))[0]:
                break
            at, cost = epsilon.measure(point[None])
            if len(at) and (value := gain(at, cost)[0]) > most:
                best, most = at, value
        return np.vstack([best, candidates])

    def _surveying(self, evidence: Evidence) -> bool:
        count = len(evidence.points) + len(evidence.pending)
        return count > self.initial and count % SURVEY_EVERY == 0

    def _neglected(self, costs: Array) -> tuple[float, float]:
        """The middle half of the widest range of ε that holds none of these trials."""
        edges = self._edges(costs)
        widest = np.diff(edges).argmax()
        start, quarter = edges[widest], np.diff(edges)[widest] / 4
        return start + quarter, start + 3 * quarter

    def _edges(self, costs: Array) -> Array:
        """The ends of the ranges into which these trials divide the span of ε."""
        return np.sort(np.append(costs.clip(*self._span), self._span))

    def _features(self, points: Array, costs: Array) -> Array:
        low, high = self._span
        # Far beyond the reference, ε spans many decades that say nothing about the front.
        position = np.arcsinh((costs - (low + high) / 2) / (high - low))
        return np.column_stack([self.space.features(points), 0.5 + position])

    @cached_property
    def _span(self) -> tuple[float, float]:
        """The range of the known objective that matters, on its latent scale."""
        first, table = self.objectives[0], self._epsilon.table
        low, high = table.min(), min(table.max(), first.to_latent(np.array(first.reference)).item())
        if first.transform == "log":
            low = max(low, np.log(first.floor))
        return (low, high) if low < high else (low, low + 1)
