"""The settings of the mechanisms. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Literal, Protocol

from flowdro.base.checks import check_fields, check_non_negative, check_positive
from flowdro.base.errors import InputError
from flowdro.flows.config import FlowConfig
from flowdro.training.config import EncoderConfig


@dataclass
class MinMaxConfig:
    """The randomised flow `dpm-minmax`, and its game against a learning adversary.

    Attributes:
        share: The most of the squared radius that matching the classes' means and covariances
            may take at the start. The rest goes to noise.
        samples: The most training samples from which those moments are estimated.
        width: The hidden width of the velocity field, and of the adversary.
        substeps: Euler steps in the flow.
        steps: Training steps of the game. With 0, the mechanism stays as it starts.
        batch_size: Samples in each step.
        lr: Adam's greatest learning rate, for both players.
    """

    share: float = 0.75
    samples: int = 500_000
    width: int = 128
    substeps: int = 2
    steps: int = 500
    batch_size: int = 128
    lr: float = 2e-3

    def check(self) -> None:
        sizes = ("samples", "width", "substeps", "batch_size", "lr")
        check_fields(check_positive, self, "minmax", sizes)
        check_fields(check_non_negative, self, "minmax", ["steps"])
        if not 0 <= self.share < 1:
            raise InputError(
                f"minmax.share is {self.share}; give 0 or more, and less than 1, so that some of "
                "the radius is left for noise."
            )


class MechanismSettings(Protocol):
    """The settings of `privatize` that mechanisms read."""

    seed: int
    objective: Literal["risk", "error"]
    flow: FlowConfig
    encoder: EncoderConfig
    minmax: MinMaxConfig
