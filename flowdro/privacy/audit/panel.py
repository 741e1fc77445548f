"""The panel: adversaries that are trained afresh on what a mechanism releases."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flowdro.base.errors import RunError
from flowdro.base.progress import ProgressListener
from flowdro.datamodules.core.iteration import drawn, examples, fitting_batch_size, in_order
from flowdro.datamodules.core.samples import Samples, TensorSamples
from flowdro.datamodules.core.schema import Schema
from flowdro.datamodules.core.scratch import scratch
from flowdro.lightning_modules.predictor import Predictor
from flowdro.models.adversaries import convolutional, inputs_for
from flowdro.models.backends import in_float32
from flowdro.models.networks import mlp
from flowdro.privacy.audit.adversaries import (
    Discriminant,
    InversionClassifier,
    InversionFeatures,
    Scorer,
)
from flowdro.privacy.audit.config import PanelConfig
from flowdro.privacy.mechanisms.base import Mechanism
from flowdro.privacy.mechanisms.moments import measure_moments
from flowdro.problem.problem import Problem
from flowdro.training.batches import Batches
from flowdro.training.isolation import seeded
from flowdro.training.runner import FitRunner

# The informed adversary has few weights, and each sample may cost it a pass for every class.
_INFORMED_SAMPLES = {True: 4000, False: 12_000}
# However few the records, releasing them more often than this teaches little more.
_MOST_RELEASES = 20


@dataclass(frozen=True)
class Panel:
    """What the adversaries have: labelled training data, and the classifier of clean data."""

    problem: Problem
    schema: Schema
    config: PanelConfig
    runner: FitRunner

    def fixed(self, x: Tensor) -> Tensor:
        """The logits of the classifier of clean data, one for each class."""
        logits = self.problem.target.output(x).reshape(len(x), -1)
        # One logit stands for two classes. A model may also know more than the data has.
        logits = F.pad(logits, (int(logits.shape[1] == 1), 0))
        return F.pad(logits, (0, len(self.schema.classes or ()) - logits.shape[1]), value=-1e4)

    def train_against(self, mechanism: Mechanism, seed: int) -> dict[str, Scorer]:
        """Each adversary by name, trained against `mechanism`. `fixed` is one of them."""
        device, classes = self.runner.device, len(self.schema.classes or ())
        with seeded(seed, device):
            pool = self._pool(mechanism)
            x = examples(pool, 2048)[0].to(device)
            inputs = inputs_for(self.schema, x)
            flat = nn.Sequential(inputs, nn.Flatten()).to(device)
            moments = measure_moments(pool, lambda x, y: flat(x), classes, device)
            rules = {"linear": moments.pooled[None], "quadratic": moments.shrunk(least=0.2)}
            members: dict[str, Scorer] = {"fixed": self.fixed} | {
                name: nn.Sequential(flat, Discriminant(moments, covariances)).to(device)
                for name, covariances in rules.items()
            }

            shape, steps = inputs(x).shape[1:], self.config.steps
            fit = partial(self._fit, seed=seed)
            members["mlp"] = fit(nn.Sequential(inputs, mlp(shape, classes)), pool, 256, steps, 2e-3)
            if self.schema.kind == "image":
                network = nn.Sequential(inputs, convolutional(shape, classes))
                members["convolutional"] = fit(network, pool, 128, steps / 2, 4e-3)

            clean = examples(self.problem.train, 2048)[0].to(device)
            scorers = [members[name] for name in ("fixed", "linear", "quadratic")]
            inversion = InversionFeatures(mechanism, clean, self.fixed, scorers)
            few = drawn(pool, _INFORMED_SAMPLES[mechanism.reads_label])
            features = mapped(few, lambda x, y: inversion(x), device)
            informed = fit(InversionClassifier(features.x), features, 128, steps / 2, 1e-2)
        return members | {"informed": lambda released: informed(inversion(released))}

    def _pool(self, mechanism: Mechanism) -> TensorSamples:
        size, wanted = len(self.problem.train), self.config.samples
        releases = min(math.ceil(wanted / size), _MOST_RELEASES) if mechanism.random else 1
        rows = torch.randperm(size * releases)[:wanted] % size
        return mapped(self.problem.train.subset(rows), mechanism, self.runner.device)

    def _fit(
        self, network: nn.Module, pool: Samples, size: int, steps: float, lr: float, *, seed: int
    ) -> nn.Module:
        batches = Batches(pool, fitting_batch_size(pool, size), math.ceil(steps), seed)
        module = Predictor(network, lr=lr, weight_decay=0.05)
        # Each fit is short, so a resumed run repeats the panel that it was stopped in.
        quiet = replace(self.runner, folder=None, listener=ProgressListener())
        quiet.fit("an adversary", module, batches, trained=network, hot=[])
        return network.eval().requires_grad_(False)


@torch.no_grad()
@in_float32()
def mapped(
    samples: Samples, function: Callable[[Tensor, Tensor], Tensor], device: torch.device
) -> TensorSamples:
    """`function(x, y)` for every sample, with the labels. What is too large lies on disk."""
    values, labels = torch.empty(0), list[Tensor]()
    for rows, x, y in in_order(samples, fitting_batch_size(samples, 1024), device):
        batch = function(x, y)
        if not batch.sum().isfinite():
            raise RunError(
                "a mechanism or an adversary gave NaN or infinity, so no figure can be trusted. If "
                "the model is defined only on a range, give that range as the bounds."
            )
        if not labels:
            values = scratch((len(samples), *batch.shape[1:]), torch.float32, samples.device)
        values[rows] = batch
        labels.append(y)
    return TensorSamples(values, torch.cat(labels).to(values.device))
