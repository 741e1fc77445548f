"""HVPoI, the hypervolume-based probability of improvement: DPareto's search."""

import numpy as np

from flowdro.privacy.pareto.acquisition import expected_gain, probability_of_improvement
from flowdro.privacy.pareto.dominance import open_boxes
from flowdro.privacy.pareto.maximize import ranked
from flowdro.privacy.pareto.objectives import on_axes
from flowdro.privacy.pareto.searches.bayesian import BayesianSearch, Evidence
from flowdro.privacy.pareto.space import Array


class HVPoISearch(BayesianSearch):
    """Maximises HVPoI(λ) = [HV(P ∪ {μ(λ)}) − HV(P)] · Pr[the front P does not dominate f(λ)].

    f is one GP for each transformed objective, and μ is its mean.

    References:
        Avent, González, Diethe, Paleyes and Balle, Learning the Privacy-Utility Trade-off with
        Bayesian Optimization. The acquisition is that of Couckuyt et al. (2014).

    Example:
        >>> from flowdro import Real, pareto_search
        >>> pareto_search({"noise": Real(1, 9)}, search="hvpoi").ask().status
        'pending'
    """

    initial = 16

    def exploit(self, evidence: Evidence, rng: np.random.Generator) -> Array:
        surrogates = self.surrogates(evidence)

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

        def acquisition(points: Array) -> Array:
            means, stds = moments(points)
            predicted = on_axes(self.objectives, self._from_latent(means))
            gain = expected_gain(list(predicted.T[..., None]), boxes)
            # Where no mean adds anything, the probability alone ranks the candidates.
            return (gain + 1e-12) * probability_of_improvement(means, stds, latent_boxes)

        return ranked(acquisition, evidence.optimal, rng)

    def _to_latent(self, values: Array) -> Array:
        return np.stack([o.to_latent(values[:, i]) for i, o in enumerate(self.objectives)], axis=1)

    def _from_latent(self, z: Array) -> Array:
        return np.stack([o.from_latent(z[:, i]) for i, o in enumerate(self.objectives)], axis=1)
