"""One block of a flow: the time-1 map of an ODE with a learned velocity."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flowdro.transport.fields import Field
from flowdro.transport.solver import Solver


class Block(nn.Module):
    """Solves d(offset)/dt = speed · field(start + offset, t, label) from time 0 to 1.

    The state is carried as an offset from where the sample started, since a small offset added
    to a large start would lose its digits.
    """

    speed: Tensor

    def __init__(self, field: Field, solver: Solver) -> None:
        super().__init__()
        self.field, self.solver = field, solver
        self.register_buffer("speed", torch.tensor(1.0))

    def forward(self, start: Tensor, offset: Tensor, label: Tensor, spread: Tensor) -> list[Tensor]:
        """The offset at the end of each substep.

        Args:
            start: The sample's first state, less the mean state and divided by `spread`.
            offset: Its offset on entering this block.
            label: Shape (n, labels), with no columns for an unconditioned flow.
        """

        def velocity(time: Tensor | float, offset: Tensor) -> Tensor:
            context = F.pad(label, (1, 0))
            context[:, 0] = time
            return self.speed * self.field(torch.addcdiv(start, offset, spread), context).float()

        return self.solver.solve(velocity, offset, self.field.parameters())
