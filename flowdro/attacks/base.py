"""The attack interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor

from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.result import AttackResult
from flowdro.problem.model import TargetModel

# (x, y) -> the moved samples, as a flow gives them
TransportMap = Callable[[Tensor, Tensor], Tensor]


class Attack(ABC):
    """Moves a test set by a W₂ distance. It reports no figure: the evaluator measures those.

    Attributes:
        label: Its name in figures.
        colour: Its colour in figures.
        description: A sentence for the report.
        needs_gradients: Whether it is left out for a model that has none.
        needs_flow: Whether it is left out where no flow was trained.
        flow: The trained flow, for an attack that needs one.
    """

    label: str
    colour = "#56b4e9"
    description: str
    needs_gradients = True
    needs_flow = False

    def __init__(self, flow: TransportMap | None = None) -> None:
        self.flow = flow

    def can_run(self, target: TargetModel, has_flow: bool) -> bool:
        """Whether all that it needs is there."""
        lacks_gradients = self.needs_gradients and not target.differentiable
        return not lacks_gradients and (has_flow or not self.needs_flow)

    @abstractmethod
    def run(self, evaluator: AttackEvaluator, radius: float) -> AttackResult:
        """`evaluator.measure` of the most harmful moves with E‖x′ − x‖² ≤ radius²."""
