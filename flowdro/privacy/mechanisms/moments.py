"""Each class's mean and covariance, measured in one pass and in bounded memory."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from flowdro.datamodules.core.iteration import drawn, fitting_batch_size, in_order
from flowdro.datamodules.core.samples import Samples

# Batches of flat samples (n, d) and their classes (n,).
Stream = Iterable[tuple[Tensor, Tensor]]

_MOST_AXES, _MOST_ENTRIES = 192, 1 << 21
# Enough samples for principal axes.
_FOR_AXES = 8192


def axes_for(size: int, classes: int) -> int:
    """How many principal axes get a covariance for each class."""
    return min(size, _MOST_AXES, math.isqrt(_MOST_ENTRIES // classes))


def principal_axes(stream: Callable[[], Stream], classes: int) -> Tensor:
    """Orthonormal columns (d, k) along which the samples vary most, by subspace iteration."""
    first = next(iter(stream()))[0]
    origin, size = first.mean(dim=0), first.shape[1]
    generator = torch.Generator().manual_seed(0)
    image = torch.randn(size, axes_for(size, classes), generator=generator, dtype=torch.float64)
    for _ in range(3):
        axes = torch.linalg.qr(image).Q
        near, total = axes.to(first), torch.zeros(axes.shape, device=first.device)
        for flat, _ in stream():
            centred = flat - origin
            total.addmm_(centred.T, centred @ near)
        image = total.cpu().double()
    return (axes @ torch.linalg.eigh(axes.T @ image).eigenvectors.flip(1)).to(first)


@dataclass(frozen=True)
class Moments:
    """In float64, on the CPU.

    Attributes:
        counts: The samples of each class, shape (classes,).
        means: Shape (classes, d). A class with no samples has the mean of them all.
        axes: Orthonormal columns, shape (d, k).
        covariances: Along the axes, shape (classes, k, k).
        rest: The mean variance within a class, along a direction at right angles to the axes.
    """

    counts: Tensor
    means: Tensor
    axes: Tensor
    covariances: Tensor
    rest: Tensor

    @classmethod
    def measure(cls, stream: Stream, axes: Tensor, classes: int) -> "Moments":
        (size, count), origin = axes.shape, None
        shapes = [(classes,), (classes, size), (classes, count, count), ()]
        counts, sums, products, squares = (torch.zeros(s, dtype=torch.float64) for s in shapes)
        for flat, y in stream:
            # Sums of squares about a point within the data do not lose their digits.
            origin = flat.mean(dim=0) if origin is None else origin
            sizes = y.bincount(minlength=classes).cpu()
            centred = flat[y.argsort(stable=True)].sub_(origin)
            groups, along = (part.split(sizes.tolist()) for part in (centred, centred @ axes))
            counts += sizes
            sums += torch.stack([group.sum(dim=0) for group in groups]).cpu()
            products += torch.stack([group.T @ group for group in along]).cpu()
            squares += centred.square_().sum().cpu()

        axes, divisors = axes.cpu().double(), counts.clamp(min=1)[:, None]
        means = torch.where(counts[:, None] > 0, sums / divisors, sums.sum(dim=0) / counts.sum())
        centres = sums / divisors @ axes
        covariances = products / divisors[:, None] - centres[:, :, None] * centres[:, None]
        within = squares - counts @ means.square().sum(dim=1)
        outside = within - counts @ covariances.diagonal(dim1=1, dim2=2).sum(dim=1)
        rest = outside.clamp(min=0) / (counts.sum() * max(size - count, 1))
        return cls(counts, means + (0 if origin is None else origin.cpu()), axes, covariances, rest)

    @property
    def shares(self) -> Tensor:
        """Each class's share of the samples."""
        return self.counts / self.counts.sum()

    @property
    def mean(self) -> Tensor:
        return self.shares @ self.means

    @property
    def floor(self) -> Tensor:
        """A variance too small to matter, which keeps a constant direction from dividing by 0."""
        total = self._within.trace() + self.shares @ (self.means - self.mean).square().sum(dim=1)
        return (1e-4 * total / len(self.axes)).clamp(min=1e-20)

    @property
    def pooled(self) -> Tensor:
        """The covariance within a class, on average, shape (k, k). It has an inverse."""
        return self._within + self.floor * torch.eye(self.axes.shape[1])

    def shrunk(self, least: float = 0.0) -> Tensor:
        """The covariances, drawn towards the pooled one as far as they differ from it by chance.

        Whitened, n Gaussian samples miss their covariance by a squared norm of k(k + 1) / n. Each
        class keeps the share of its difference that this does not explain, and `least` at least.
        """
        whiten, size = power(self.pooled, -0.5), self.axes.shape[1]
        differences = self.covariances - self._within
        seen = (whiten @ differences @ whiten).square().sum(dim=(1, 2))
        kept = 1 - size * (size + 1) / (self.counts * seen)
        return self.pooled + kept.clamp(least, 0.99)[:, None, None] * differences

    @property
    def _within(self) -> Tensor:
        return torch.einsum("c,cij->ij", self.shares, self.covariances)


def power(matrices: Tensor, exponent: float) -> Tensor:
    """A power of positive definite matrices."""
    values, vectors = torch.linalg.eigh(matrices)
    values = values.maximum(1e-14 * values[..., -1:])
    return (vectors * values.pow(exponent)[..., None, :]) @ vectors.mT


def measure_moments(
    samples: Samples, view: Callable[[Tensor, Tensor], Tensor], classes: int, device: torch.device
) -> Moments:
    """The moments of the flat samples `view(x, y)`, along their own principal axes."""
    few = drawn(samples, _FOR_AXES)
    axes = principal_axes(lambda: stream_of(few, view, device), classes)
    return Moments.measure(stream_of(samples, view, device), axes, classes)


def stream_of(
    samples: Samples, view: Callable[[Tensor, Tensor], Tensor], device: torch.device
) -> Stream:
    """Batches of `view(x, y)`, with their labels."""
    for _, x, y in in_order(samples, fitting_batch_size(samples, 1024), device):
        yield view(x, y), y
