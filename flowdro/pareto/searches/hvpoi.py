"""DPareto (Avent, González, Diethe, Paleyes and Balle), as its authors describe it."""

import numpy as np

from flowdro.pareto.acquisition import expected_gain, probability_of_improvement
from flowdro.pareto.dominance import open_boxes
from flowdro.pareto.maximize import ranked
from flowdro.pareto.objectives import on_axes
from flowdro.pareto.searches.bayesian import BayesianSearch, Evidence
from flowdro.pareto.space import Array
from flowdro.pareto.surrogate import Surrogate


class HVPoISearch(BayesianSearch):
    """One GP for each transformed objective, and the acquisition of Couckuyt et al. (2014).

    HVPoI is the hypervolume that the predicted mean would add, times the probability of falling
    in the region that the front does not dominate.
    """

    initial = 16

    def exploit(self, evidence: Evidence, rng: np.random.Generator) -> Array:
        features = self.space.features(evidence.points)
        surrogates = [
            Surrogate(features, objective.to_latent(column))
            for objective, column in zip(self.objectives, evidence.values.T, strict=True)
        ]

        def moments(points: Array) -> tuple[Array, Array]:
            features = self.space.features(points)
            means, stds = zip(*(gp.predict(features) for gp in surrogates), strict=True)
            return np.stack(means, axis=1), np.stack(stds, axis=1)

        values = evidence.values[evidence.usable]
        if len(evidence.pending):
            values = np.vstack([values, self._from_latent(moments(evidence.pending)[0])])
            for surrogate in surrogates:
                surrogate.believe(self.space.features(evidence.pending))
        boxes = open_boxes(on_axes(self.objectives, values), self.reference)
        worst = self._to_latent(np.array([[o.reference for o in self.objectives]], float))[0]
        latent_boxes = open_boxes(self._to_latent(values), worst)

        def worth(points: Array) -> Array:
            means, stds = moments(points)
            predicted = on_axes(self.objectives, self._from_latent(means))
            gain = expected_gain(list(predicted.T[..., None]), boxes)
            # Where no mean adds anything, the probability alone ranks the candidates.
            return (gain + 1e-12) * probability_of_improvement(means, stds, latent_boxes)

        return ranked(worth, evidence.optimal, rng)

    def _to_latent(self, values: Array) -> Array:
        return np.stack([o.to_latent(values[:, i]) for i, o in enumerate(self.objectives)], axis=1)

    def _from_latent(self, z: Array) -> Array:
        return np.stack([o.from_latent(z[:, i]) for i, o in enumerate(self.objectives)], axis=1)
