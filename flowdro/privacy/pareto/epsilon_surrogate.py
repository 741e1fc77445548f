"""Estimates of ε for thousands of candidates, from a few dozen calls to its oracle."""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.stats import qmc

from flowdro.privacy.pareto.objectives import Objective
from flowdro.privacy.pareto.space import Array, SearchSpace, Settings
from flowdro.privacy.pareto.surrogate import Surrogate
from flowdro.privacy.pareto.trials import ProposalError

TABLE_POINTS = 64


class EpsilonSurrogate:
    """Interpolates an objective that needs no trial. All its values are on the latent scale.

    The estimates only rank candidates. No estimate is ever recorded as a trial's value.
    """

    def __init__(
        self, space: SearchSpace, objective: Objective, oracle: Callable[[Settings], float]
    ) -> None:
        self.space, self.objective, self.oracle = space, objective, oracle
        self._centre = objective.to_latent(np.array(objective.reference))

    @property
    def table(self) -> Array:
        """The objective at the tabulated points."""
        return self._tabulated[1]

    @property
    def cheapest(self) -> Array:
        """The point with the least value that was found, shape (1, d)."""
        points, values = self._tabulated
        return points[[values.argmin()]]

    def measure(self, points: Array) -> tuple[Array, Array]:
        """Those of `points` at which the oracle gives a usable value, and the values."""
        values = np.array([self._ask(settings) for settings in self.space.settings(points)])
        usable = np.isfinite(values)
        return points[usable], self.objective.to_latent(values[usable])

    def refine(self, points: Array, values: Array) -> None:
        """Interpolate the table and these values of finished trials, in place of earlier ones."""
        self._surrogate.observe(
            self.space.features(points), self._squash(self.objective.to_latent(values))
        )

    def estimate(self, points: Array) -> Array:
        """The interpolated objective at `points`."""
        squashed, _ = self._surrogate.predict(self.space.features(points))
        # Just below the least value, a slight error would promise a whole new step of the front.
        return np.maximum(self._centre + self._width * np.sinh(squashed), self.table.min())

    def _ask(self, settings: Settings) -> float:
        try:
            value = float(self.oracle(settings))
        except Exception:
            # A trial at such settings fails in the same way, and records why.
            return np.nan
        return np.nan if self.objective.fault(value) else value

    def _squash(self, latent: Array) -> Array:
        # With little noise ε explodes, and the interpolant must not spend itself on that.
        return np.arcsinh((latent - self._centre) / self._width)

    @cached_property
    def _width(self) -> float:
        return float(np.median(np.abs(self.table - self._centre))) or 1.0

    @cached_property
    def _tabulated(self) -> tuple[Array, Array]:
        # Stretched a little, so that some points lie on the faces of the cube.
        sobol = qmc.Sobol(len(self.space), seed=0).random(TABLE_POINTS)
        points, values = self.measure((1.2 * sobol - 0.1).clip(0, 1))
        if len(points) < 2:
            raise ProposalError(f"the oracle for {self.objective.name} fails nearly everywhere")
        # ε is monotone in most settings, so its least value lies at their ends.
        for axis, end in itertools.product(range(len(self.space)), (0.0, 1.0)):
            pushed = points[[values.argmin()]]
            pushed[0, axis] = end
            at, value = self.measure(pushed)
            if len(at) and value[0] < values.min():
                points, values = np.vstack([points, at]), np.hstack([values, value])
        return points, values

    @cached_property
    def _surrogate(self) -> Surrogate:
        points, values = self._tabulated
        return Surrogate(self.space.features(points), self._squash(values))
