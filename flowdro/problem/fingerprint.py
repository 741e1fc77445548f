"""What tells one model from another by what it does, whatever code or file it came from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.samples import Samples
from flowdro.models.backends import in_float32
from flowdro.problem.losses import ClassLoss
from flowdro.problem.model import TargetModel, TorchModel

# The samples are also moved at random, by these spreads along each coordinate.
_SPREADS = (0.05, 0.3, 1.5)
_PROJECTIONS = 8
# Stored runs hold what these and the seed give, so a change of them needs a migration.
_NETWORK_SAMPLES, _MOVED_ROWS, _MOST_ROWS = 8, 1024, 1 << 16


@dataclass(frozen=True)
class Fingerprint:
    """Random projections of a model's outputs on its samples, clean and moved.

    A digest of the outputs would change with the rounding of another machine. Projections can be
    compared within a tolerance, and a change of any one output still shows in them.

    Attributes:
        tolerance: How far rounding may move a projection.
        weights: A digest of a torch module's weights, which tells more than any outputs can.
    """

    projections: list[float]
    tolerance: float
    weights: str | None

    @classmethod
    @torch.no_grad()
    @in_float32()
    def of(cls, target: TargetModel, samples: Samples) -> Self:
        weights = target.digest() if isinstance(target, TorchModel) else None
        # NumPy keeps the stream of this generator the same in every version.
        random = np.random.RandomState(0)
        x, _ = examples(samples, _MOST_ROWS if weights is None else _NETWORK_SAMPLES, target.device)
        some = x[:_MOVED_ROWS]
        parts = [_outputs(target, x)]
        for spread in _SPREADS:
            delta = torch.from_numpy(spread * random.standard_normal(some.shape))
            parts.append(_outputs(target, target.domain.move(some, delta.float().to(x.device))))
        outputs = np.concatenate(parts)
        projections = [
            float(random.standard_normal(len(outputs)) @ outputs) for _ in range(_PROJECTIONS)
        ]
        # Devices round a network's outputs more differently, and its digest makes up for that.
        share = 1e-4 if weights is None else 1e-2
        size = np.linalg.norm(outputs - outputs.mean())
        return cls(projections, float(share * size + 1e-6 * np.linalg.norm(outputs)), weights)

    def matches(self, other: "Fingerprint") -> bool:
        """Whether both are of one model, on the same samples."""
        gaps = np.abs(np.subtract(self.projections, other.projections))
        return self.weights == other.weights and bool(gaps.max() <= self.tolerance)


def _outputs(target: TargetModel, x: Tensor) -> np.ndarray:
    """The finite outputs in a row, with a classifier's decisions in them."""
    try:
        output = target.final_output(x) if isinstance(target.loss, ClassLoss) else target.scores(x)
    except InputError:
        # A model may refuse values that no attack would have tried.
        return np.zeros(0)
    return output.cpu().double().nan_to_num(0, 0, 0).flatten().numpy()
