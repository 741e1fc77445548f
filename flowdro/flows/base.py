"""What every flow has: a label as input, blocks, a calibration, and a form that can be saved."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from flowdro import storage
from flowdro.problem.domain import Domain
from flowdro.problem.losses import ClassLoss, LossFunction
from flowdro.problem.model import TargetModel

# A flow's architecture, as JSON values.
Design = dict[str, Any]


class LabelEmbedding(nn.Module):
    """Turns labels into a field's input: one-hot classes, or standardised real values.

    With a `width` of 0 the flow is unconditioned, and the labels are never read.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, *, classes: bool) -> None:
        super().__init__()
        self.width, self.classes = width, classes
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def forward(self, y: Tensor) -> Tensor:
        if not self.width:
            return self.mean.expand(len(y), 0)
        if self.classes:
            return (y.view(-1, 1) == torch.arange(self.width, device=y.device)).float()
        return (y.reshape(len(y), -1) - self.mean) / self.std

    def adapt(self, y: Tensor) -> None:
        """Take the mean and spread of real labels from a batch."""
        if self.width and not self.classes:
            std, mean = torch.std_mean(y.reshape(len(y), -1).float(), dim=0, correction=0)
            self.mean, self.std = mean, std.where(std > 0, 1)


def labels_for(target: TargetModel, x: Tensor, y: Tensor) -> LabelEmbedding:
    """The conditioning that suits a target, given a batch of its data."""
    if isinstance(target.loss, ClassLoss):
        return LabelEmbedding(max(target.output(x)[0].numel(), 2), classes=True)
    return LabelEmbedding(y[0].numel(), classes=False)


class BaseFlow(nn.Module, ABC):
    """A learned transport map T, which takes each sample towards the worst distribution.

    Attributes:
        name: What the method is called in a table of results.
        format: The kind of file that holds it.
        guided: Whether it reads a model's gradient whenever it moves data.
        stretch: A setting with which the moves grow. It is 1 in training, and calibration then
            sets it so that unseen data moves by the radius.
    """

    name: ClassVar[str]
    format: ClassVar[storage.StoredFormat]
    guided: ClassVar[bool] = False

    blocks: nn.ModuleList
    stretch: Tensor

    def __init__(self, domain: Domain, labels: LabelEmbedding, objective: str) -> None:
        super().__init__()
        self.domain, self.labels, self.objective = domain, labels, objective
        self.register_buffer("stretch", torch.tensor(1.0))

    @abstractmethod
    def forward(self, x: Tensor, y: Tensor, stretch: float = 1.0) -> Tensor:
        """T(x), with the calibrated `stretch` multiplied by this one for the call alone."""

    @abstractmethod
    def trajectory(self, x: Tensor, y: Tensor) -> Tensor:
        """`x`, then its place after each solver step: (1 + solver_steps, n, ...)."""

    @property
    @abstractmethod
    def solver_steps(self) -> int:
        """The solver's steps through all the blocks."""

    def design(self) -> Design:
        """What `blank` needs beside the model and the settings of any encoder."""
        labels = {"width": self.labels.width, "classes": self.labels.classes}
        return {"labels": labels, "objective": self.objective}

    @classmethod
    def blank(
        cls,
        shape: tuple[int, ...],
        design: Design,
        model: nn.Module | None = None,
        loss: LossFunction | None = None,
    ) -> Self:
        """A flow for samples of that shape, ready to be given its tensors.

        Args:
            model: The frozen model that guides a `guided` flow.
            loss: The user's own loss, if a `guided` flow was learned for one.
        """
        # Building networks draws random weights, which must not disturb the caller's generator.
        with torch.random.fork_rng(devices=[]):
            return cls._build(
                Domain(shape), LabelEmbedding(**design["labels"]), design, model, loss
            )

    @classmethod
    @abstractmethod
    def _build(
        cls,
        domain: Domain,
        labels: LabelEmbedding,
        design: Design,
        model: nn.Module | None,
        loss: LossFunction | None,
    ) -> Self: ...

    def guided_by(self, model: nn.Module) -> Self:
        """The same flow, reading the gradient of this frozen model if it reads any."""
        return self

    def has_another_model(self) -> bool:
        """Whether it is guided by another model than the one that it was learned against."""
        return False

    def check_model(self, x: Tensor) -> None:
        """Refuse a guiding model that does not take these samples, or has other classes."""
