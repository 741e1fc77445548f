"""The certificate interface."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor

from flowdro.problem.model import TargetModel


class Certificate(ABC):
    """Proves that no adversarial example lies near a sample, within the bounds and the rules.

    It works on the CPU in float64. Making one raises `UnreadableError` if it does not suit the
    model.

    It reads no clock, so that equal inputs give equal radii. It counts its steps as *work*, whose
    unit is about one second of one thread of an AMD EPYC (Zen 4).

    Args:
        effort: How hard an inexact one tries, like an attack's steps.

    Attributes:
        description: How it proves, as a phrase for the report.
        kind: A `formula` ignores its caps. An `exact` one finds the distance itself, up to the cap.
            A `relaxation` proves more the nearer its cap is to what it can prove.
        batch_size: The samples of one call, which should take no more than a few seconds.
    """

    description: str
    kind: Literal["formula", "exact", "relaxation"]
    batch_size = 256

    def __init__(self, target: TargetModel, effort: int) -> None:
        self.target, self.effort = target, effort

    @abstractmethod
    def attempt(self, x: Tensor, y: Tensor, caps: Tensor, seconds: float) -> dict[str, Tensor]:
        """Each sample's certified `radius`, which need not be proved beyond its cap.

        The result also has the `work` that this took, and `is_cut_short` if it would have proved
        more with more. One that finds the nearest adversarial examples gives them as `point`, with
        x where it has none.

        Args:
            seconds: The work that is left for all samples, which may be infinite.
        """

    def rough(self, x: Tensor, y: Tensor, caps: Tensor, seconds: float) -> dict[str, Tensor]:
        """A much quicker `attempt`, which every sample gets before any gets the other."""
        return {"radius": torch.zeros_like(caps), "work": torch.tensor(0.0)}
