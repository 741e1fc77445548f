"""Labelled samples that are fetched a batch at a time, from memory or from disk."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.utils.data import Dataset

# Tensors up to this size live on the accelerator, so that fetching a batch costs no transfer.
DEVICE_LIMIT_BYTES = 1 << 30


class Samples(Dataset[tuple[Tensor, Tensor]], ABC):
    """A data set with random access by batch. The same indices always give the same samples."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs as float32, and labels: int64 class indices of shape (n,), or float32 values."""

    @property
    def device(self) -> torch.device:
        """Where batches are delivered, and where indices are best kept."""
        return torch.device("cpu")

    def to(self, device: torch.device) -> "Samples":
        """The same samples, held on `device` if they are in memory and small enough."""
        return self

    def subset(self, indices: Tensor) -> "Samples":
        """A view of some of the samples."""
        return _Subset(self, indices.to(self.device))

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        if not -len(self) <= index < len(self):
            raise IndexError(index)
        x, y = self.batch(torch.tensor([index % len(self)]))
        return x[0], y[0]


class TensorSamples(Samples):
    """Samples in memory. A uint8 `x` holds pixels, and is delivered scaled to [0, 1]."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        x = self.x[indices]
        return x / 255 if x.dtype == torch.uint8 else x.float(), self.y[indices]

    @property
    def device(self) -> torch.device:
        return self.x.device

    def to(self, device: torch.device) -> Samples:
        if self.x.nbytes > DEVICE_LIMIT_BYTES:
            return self
        return TensorSamples(self.x.to(device), self.y.to(device))


class _Subset(Samples):
    def __init__(self, whole: Samples, indices: Tensor) -> None:
        self.whole, self.indices = whole, indices

    def __len__(self) -> int:
        return len(self.indices)

    def batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        return self.whole.batch(self.indices[indices])

    @property
    def device(self) -> torch.device:
        return self.whole.device

    def to(self, device: torch.device) -> Samples:
        return self.whole.to(device).subset(self.indices)
