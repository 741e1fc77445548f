"""Clipped gradients of a linear model with one output, such as logistic regression, on the CPU.

With u = (1 − 2y)·x, a sample's gradient is φ′(w·u)·u, so clipping caps φ′ at clip/‖u‖, which is
known in advance. A small lot then costs only its five calls, and NumPy's are a third of torch's.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowdro.privacy.clipping import Clipper, trainable
from flowdro.privacy.losses import MarginLoss


class MarginClipper(Clipper):
    """The fastest path, for one layer that `suits` it."""

    def __init__(self, models: Sequence[nn.Module], loss: MarginLoss, clip: float) -> None:
        super().__init__(models, loss, clip)
        self.slope = loss.slope
        # These share their memory with the tensors that the optimiser and the noise write to.
        self.row, self.sum = self.weights.numpy()[:, None], self.total.numpy()[:, None]

    @staticmethod
    def suits(layer: nn.Module) -> bool:
        """Whether this is a linear layer with one output whose weights NumPy can hold."""
        return (
            isinstance(layer, nn.Linear)
            and layer.out_features == 1
            and layer.weight.is_cpu
            and layer.weight.dtype in (torch.float32, torch.float64)
        )

    def encode(self, x: Tensor, y: Tensor) -> Sequence[Tensor]:
        # A bias follows the weights, and is the weight of one more input that is always 1.
        u = F.pad(x.flatten(1), (0, len(trainable(self.models[0])) - 1), value=1)
        cap = (self.clip / u.norm(dim=1)).nan_to_num_(nan=torch.nan)
        return u * (1 - 2 * y[:, None]), cap

    def steps(self, encoded: Sequence[Tensor], present: Tensor) -> Iterator[tuple[Any, ...]]:
        u, cap = encoded[0].numpy(), encoded[1].numpy() * present.numpy()
        return zip(u, u.swapaxes(2, 3), cap[:, :, None], strict=True)

    def add(self, *lot: Any) -> None:
        u, transposed, cap = lot
        slopes = self.row @ transposed
        self.slope(slopes)
        self.sum += np.minimum(slopes, cap, out=slopes) @ u
