"""The certificate from a network's Lipschitz constant."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from flowdro.bounds.base import Certificate
from flowdro.bounds.layers import Layer, LayerStack
from flowdro.problem.model import TargetModel

# The work of a sample for each weight.
_WEIGHT_WORK = 2e-10


class LipschitzCertificate(Certificate):
    """c(x) = min over classes k of (f_y − f_k)(x) / (L·‖w_y − w_k‖), from one pass of the network.

    The w are the last layer's rows, and L is the product of the other layers' spectral norms, as
    they are measured in float64. It is tight only for a network that was built for it.

    References:
        Tsuzuku, Sato and Sugiyama (2018), Lipschitz-Margin Training.

    Example:
        >>> import flowdro
        >>> model = nn.Sequential(nn.Tanh(), nn.Linear(1, 1, bias=False))
        >>> model[1].weight.data.fill_(3)
        tensor([[3.]])
        >>> found = flowdro.certify(model, (torch.tensor([[0.5]]), [1]), radius=0.1)
        >>> found.method, round(found.radii.item(), 3)
        ('lipschitz', 0.462)
    """

    description = "each margin over the network's Lipschitz constant"
    kind: Literal["formula", "exact", "relaxation"] = "formula"

    def __init__(self, target: TargetModel, effort: int) -> None:
        super().__init__(target, effort)
        self.stack = stack = LayerStack(target)
        matrices = [
            stack.layers[0].matrix * stack.scale,
            *(each.matrix for each in stack.layers[1:]),
        ]
        norms = (
            torch.linalg.eigvalsh(m @ m.T if len(m) < m.shape[1] else m.T @ m)[-1]
            for m in matrices[:-1]
        )
        constant = math.prod(math.sqrt(norm) for norm in norms) * (1 + 1e-6)
        self.last = matrices[-1] * constant * math.prod(map(_stretch, stack.layers))

    def attempt(self, x: Tensor, y: Tensor, caps: Tensor, seconds: float) -> dict[str, Tensor]:
        margins, rows, slack = self.stack.margins(x, y)
        radii = (margins - slack) / (rows @ self.last).norm(dim=2)
        radii = radii.nan_to_num(0, math.inf).amin(dim=1).clamp(min=0)
        weights = sum(each.numel() for each in self.stack.model.parameters())
        return {"radius": radii, "work": torch.tensor(_WEIGHT_WORK * weights * len(x))}


def _stretch(layer: Layer) -> float:
    """The Lipschitz constant of a layer's pooling and activation."""
    activation, shared = layer.activation, 1
    if layer.windows is not None:
        ranked = layer.windows.sort(dim=1).values
        shared = int(ranked[ranked.diff(dim=1, prepend=ranked[:, :1] - 1) > 0].bincount().max())
    slope = abs(getattr(activation, "negative_slope", 0))
    if isinstance(activation, nn.PReLU):
        slope = activation.weight.abs().max().item()
    return math.sqrt(shared) * (0.25 if isinstance(activation, nn.Sigmoid) else max(slope, 1))
