"""The affine maps that give every class the same mean and covariance."""

import torch
from torch import Tensor, nn

from flowdro.privacy.mechanisms.moments import Moments, power


class GaussianOTMap(nn.Module):
    """The optimal transport from each class's Gaussian N(m_y, Σ_y) to the common N(m, Σ).

    That is s ↦ m + A_y (s − m_y), with A_y = Σ^½ (Σ^½ Σ_y Σ^½)^−½ Σ^½ along the principal axes and
    the identity across them. It leaves nothing to a linear or a quadratic adversary. It is also
    invertible, so alone it hides nothing from one that knows it.
    """

    def __init__(self, size: int, axes: int, classes: int) -> None:
        super().__init__()
        self.axes = nn.Buffer(torch.zeros(size, axes))
        self.means = nn.Buffer(torch.zeros(classes, size))
        self.mean = nn.Buffer(torch.zeros(size))
        self.changes = nn.Buffer(torch.zeros(axes, classes, axes))

    def fit(self, moments: Moments) -> float:
        """Take the maps from `moments`, and return their mean squared distance on that data."""
        root = power(moments.pooled, 0.5)
        changes = root @ power(root @ moments.shrunk() @ root, -0.5) @ root - torch.eye(len(root))
        self.axes.copy_(moments.axes)
        self.means.copy_(moments.means)
        self.mean.copy_(moments.mean)
        self.changes.copy_(changes.transpose(0, 1))
        reshaping = ((changes @ moments.covariances) * changes).sum(dim=(1, 2))
        shifting = (moments.means - moments.mean).square().sum(dim=1)
        return (moments.shares @ (shifting + reshaping)).item()

    def forward(self, flat: Tensor, y: Tensor) -> Tensor:
        """The shift of each sample, shape (n, d)."""
        own = self.means[y]
        as_each_class = torch.tensordot((flat - own) @ self.axes, self.changes, dims=1)
        change = as_each_class[torch.arange(len(y), device=y.device), y]
        return torch.addmm(self.mean - own, change, self.axes.T)
