"""The interface of a mechanism: a map from a record and its secret label to what is released."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from flowdro.datamodules.core.samples import Samples
from flowdro.datamodules.core.schema import Schema
from flowdro.privacy.mechanisms.config import MechanismSettings
from flowdro.privacy.mechanisms.randomness import SEEDED, Randomness
from flowdro.problem.domain import Domain
from flowdro.problem.problem import Problem
from flowdro.training.runner import FitRunner

# The δ at which every mechanism's ε is stated, whether proved or audited.
DELTA = 1e-5


@dataclass(frozen=True)
class FitContext:
    """What a mechanism may learn from: the fixed classifier, and training and validation data."""

    problem: Problem
    schema: Schema
    settings: MechanismSettings
    runner: FitRunner


class Mechanism(nn.Module, ABC):
    """Releases samples within the bounds of `domain`, with its frozen coordinates as they were.

    Attributes:
        label: What the report's notes call it.
        colour: Its colour in figures.
        description: Its entry in the report's glossary.
        reads_label: Whether the release depends on the label, other than through the sample.
        random: Whether it draws noise.
        learned: Whether its moves were learned, so that they may themselves tell the label.
        sets_distance: Whether the others are scaled to move the test data as far as it does.
        design: What `blank` needs to build it again, as JSON values.
    """

    label: ClassVar[str]
    colour: ClassVar[str]
    description: ClassVar[str]
    reads_label = False
    random = False
    learned = True
    sets_distance = False

    def __init__(self, domain: Domain) -> None:
        super().__init__()
        self.domain = domain
        self.design: dict[str, Any] = {}

    @classmethod
    def check(cls, problem: Problem, radius: float) -> None:
        """Refuse a radius that it cannot keep to, before any mechanism is trained."""

    @classmethod
    def fit(cls, context: FitContext, radius: float, name: str) -> Self:
        """The mechanism for `radius`. Its checkpoints and its progress go under `name`."""
        return cls(context.problem.target.domain)

    @classmethod
    def blank(cls, schema: Schema, design: dict[str, Any]) -> Self:
        """A mechanism of that `design`, ready to be given its saved tensors."""
        return cls(Domain(schema.shape))

    def scale_to(self, samples: Samples, distance: float, seed: int) -> None:
        """Make it move `samples` by `distance` with the draws of `seed`, if it can be scaled."""

    @abstractmethod
    def forward(self, x: Tensor, y: Tensor, randomness: Randomness = SEEDED) -> Tensor:
        """The release of each sample. All its noise must come from `randomness`."""

    def noiseless(self, x: Tensor, y: Tensor) -> Tensor:
        """Where the samples go before any noise: what an informed adversary tries to undo."""
        return x if self.random else self(x, y)

    def epsilon(self, delta: float) -> float | None:
        """The ε that is proved between any two records within the bounds, if there is one."""
        return None

    def guarantee(self) -> str:
        """What it does and does not guarantee, for the report and for `flowdro apply`."""
        return f"{self.label} has no formal ε, only the panel's results and the audit's bound."


class Unchanged(Mechanism):
    """No protection."""

    def forward(self, x: Tensor, y: Tensor, randomness: Randomness = SEEDED) -> Tensor:
        return x
