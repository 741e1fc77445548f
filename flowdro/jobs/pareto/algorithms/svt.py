"""The sparse vector technique, picking the true ones out of many 0/1 queries."""

import numpy as np
from numpy.random import Generator

from flowdro.jobs.pareto.algorithms.base import Split, TunedAlgorithm
from flowdro.jobs.pareto.checkpoint import UNSAVED, TrialCheckpoint
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.privacy.dp import sparse_vector
from flowdro.privacy.pareto.space import Array, Integer, Real, Settings

QUERIES, TRUE_QUERIES = 100, 10


class SparseVector(TunedAlgorithm):
    """Hyperparameters `noise` (b) and `bound` (C), in DPareto's ranges.

    Each of the config's `error.inputs` puts the true queries in other places. Nothing is learned
    from them, so the validation and the test error differ only in their randomness.
    """

    def __init__(self, config: ParetoConfig) -> None:
        super().__init__(error_name="1 − F₁")
        self.axes = {"noise": Real(0.1, 20, log=True), "bound": Integer(1, 15)}
        answers = np.tile(np.arange(QUERIES) < TRUE_QUERIES, (config.error.inputs, 1))
        self.answers = np.random.default_rng(config.seed).permuted(answers, axis=1)

    def cost(self, settings: Settings) -> float:
        return sparse_vector.epsilon(settings["noise"], settings["bound"])

    def errors(
        self,
        settings: Settings,
        replications: int,
        split: Split,
        rng: Generator,
        checkpoint: TrialCheckpoint = UNSAVED,
    ) -> Array:
        answers = self.answers[:, None].repeat(replications, axis=1)
        selected = sparse_vector.select(answers, settings["noise"], settings["bound"], rng)
        return sparse_vector.f_score_error(answers, selected)

    def baselines(
        self, settings: Settings, rng: Generator, checkpoint: TrialCheckpoint = UNSAVED
    ) -> dict[str, float]:
        everything = sparse_vector.f_score_error(self.answers, np.ones_like(self.answers))
        return {"non-private": 0.0, "select every query": float(everything.mean())}

    def guarantee(self) -> str:
        return "pure differential privacy (δ = 0), for queries of sensitivity 1"
