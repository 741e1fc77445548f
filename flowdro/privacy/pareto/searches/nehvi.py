"""The noisy expected hypervolume improvement, by botorch's qLogNEHVI."""

import warnings

import numpy as np
import torch
from botorch.acquisition.multi_objective import logei
from botorch.acquisition.multi_objective.objective import GenericMCMultiOutputObjective
from botorch.generation import gen_candidates_scipy
from botorch.models import ModelListGP
from botorch.sampling import SobolQMCNormalSampler
from torch import Tensor

from flowdro.privacy.pareto.objectives import Objective
from flowdro.privacy.pareto.searches.bayesian import BayesianSearch, Evidence
from flowdro.privacy.pareto.space import Array, Categorical

POSTERIOR_SAMPLES = 64
RAW_POINTS, RESTARTS = 512, 8


class NEHVISearch(BayesianSearch):
    """Maximises log E[HV(f(X ∪ {λ})) − HV(f(X))], over draws f of the GPs and the trials X so far.

    References:
        Daulton, Balandat and Bakshy (2021), Parallel Bayesian Optimization of Multiple Noisy
        Objectives with Expected Hypervolume Improvement. The log form is Ament et al.'s (2023).

    Example:
        >>> from flowdro import Real, pareto_search
        >>> pareto_search({"noise": Real(1, 9)}, search="nehvi").ask().status
        'pending'
    """

    initial = 10

    def exploit(self, evidence: Evidence, rng: np.random.Generator) -> Array:
        def inputs(points: Array) -> Tensor:
            return torch.from_numpy(self.space.features(points))

        models = [surrogate.model for surrogate in self.surrogates(evidence)]
        # botorch would spend 100 s on compiling a kernel, which saves a second or so a trial.
        logei._load_attempted = True
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            acquisition = logei.qLogNoisyExpectedHypervolumeImprovement(
                ModelListGP(*models),
                ref_point=(-self.reference).tolist(),
                X_baseline=inputs(evidence.points[evidence.usable]),
                X_pending=inputs(evidence.pending) if len(evidence.pending) else None,
                sampler=SobolQMCNormalSampler(torch.Size([POSTERIOR_SAMPLES])),
                objective=GenericMCMultiOutputObjective(self._to_maximise),
                prune_baseline=True,
            )

            @torch.no_grad()
            def best_first(points: Array) -> Array:
                scores = torch.cat([acquisition(x) for x in inputs(points)[:, None].split(64)])
                return points[scores.argsort(descending=True, stable=True).numpy()]

            raw = best_first(rng.random((RAW_POINTS, len(self.space))))
            starts = inputs(raw[:RESTARTS])
            axes, columns = self._ordered_axes()
            # Gradient ascent moves the ordered axes, and each start keeps its categories.
            lower, upper = starts[:, None].clone(), starts[:, None].clone()
            lower[..., columns], upper[..., columns] = 0, 1
            climbed, _ = gen_candidates_scipy(
                starts[:, None],
                lambda x: acquisition(x.clamp(lower, upper)),  # type: ignore[arg-type]
                lower_bounds=0.0,
                upper_bounds=1.0,
                options={"maxiter": 30},
                use_parallel_mode=False,
            )
        refined = raw[:RESTARTS].copy()
        refined[:, axes] = climbed.detach()[:, 0, columns].numpy()
        return np.vstack([best_first(np.vstack([refined, raw[:RESTARTS]])), raw[RESTARTS:]])

    def _ordered_axes(self) -> tuple[list[int], list[int]]:
        """Where the real and integer axes are: in a point, and among its features."""
        every = list(self.space.axes.values())
        ends = np.cumsum([axis.size if isinstance(axis, Categorical) else 1 for axis in every])
        axes = [index for index, axis in enumerate(every) if not isinstance(axis, Categorical)]
        return axes, (ends[axes] - 1).tolist()

    def _to_maximise(self, samples: Tensor, X: Tensor | None = None) -> Tensor:  # noqa: N803
        columns = zip(self.objectives, samples.unbind(dim=-1), strict=True)
        return -torch.stack([_latent_to_axis(*column) for column in columns], dim=-1)


def _latent_to_axis(objective: Objective, latent: Tensor) -> Tensor:
    """`to_axis(from_latent(latent))`, in a form that autograd can follow."""
    if objective.transform == "log":
        return (latent / np.log(10)).clamp(min=np.log10(objective.floor))
    return latent.sigmoid() if objective.transform == "logit" else latent
