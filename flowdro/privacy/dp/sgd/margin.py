"""Clipped gradients of a linear model with one output, such as logistic regression, on the CPU.

With u = (1 − 2y)·x, a sample's gradient is φ′(w·u)·u, so clipping caps φ′ at clip/‖u‖, which is
known in advance. A small lot then costs only its five calls, which are cheapest in plain BLAS.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.linalg import get_blas_funcs
from torch import Tensor, nn
from torch.nn import functional as F

from flowdro.privacy.dp.noise import Noise, SeededNoise
from flowdro.privacy.dp.sgd.clipping import Clipper, trainable
from flowdro.privacy.dp.sgd.losses import MarginLoss
from flowdro.privacy.dp.sgd.optimizers import SGD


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
        norms = u.square().sum(dim=1).sqrt_()
        u = torch.where(norms.isfinite()[:, None], u * (1 - 2 * y[:, None]), 0)
        return u, (self.clip / norms).nan_to_num_(0)

    def steps(self, encoded: Sequence[Tensor], present: Tensor) -> Iterator[tuple[Any, ...]]:
        u, cap, share = (each.numpy() for each in (*encoded, present))
        return zip(u, u.swapaxes(2, 3), cap[:, :, None], share[:, :, None], strict=True)

    def add(self, *lot: Any) -> None:
        u, transposed, cap, share = lot
        slopes = self.row @ transposed
        self.slope(slopes)
        np.minimum(slopes, cap, out=slopes)
        slopes *= share
        self.sum += slopes @ u

    def descend(
        self, encoded: Sequence[Tensor], present: Tensor, noise: Noise, optimizer: SGD
    ) -> None:
        if type(optimizer) is not SGD or not isinstance(noise, SeededNoise):
            super().descend(encoded, present, noise, optimizer)
            return
        # Plain SGD is linear in the noisy sum, so its two terms can go straight into the weights.
        # Secret noise is not: it rounds that sum.
        rate, slope = -optimizer.learning_rate / optimizer.lot_size, self.slope
        noises = noise.fill(self.total.new_empty(len(present), *self.total.shape)).numpy()
        columns, caps = encoded[0].numpy().swapaxes(2, 3), encoded[1].numpy() * present.numpy()
        gemv, axpy = get_blas_funcs(("gemv", "axpy"), [self.row])
        for i, w in enumerate(self.row[:, 0]):
            for u, cap, z in zip(columns[:, i], caps[:, i], noises[:, i], strict=True):
                # Keywords cost more than the sums. The last two of gemv's positional arguments
                # say whether to transpose u, and whether to write into the vector that is given.
                slopes = gemv(1.0, u, w, 0.0, None, 0, 1, 0, 1, 1, 0)
                slope(slopes)
                gemv(rate, u, np.minimum(slopes, cap, out=slopes), 1.0, w, 0, 1, 0, 1, 0, 1)
                axpy(z, w, len(w), rate)
