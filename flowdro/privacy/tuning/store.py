"""Where a tuning keeps what it has done, so that it can go on after an interruption."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from torch import nn

from flowdro.privacy.dp.sgd.dpsgd import Checkpoint
from flowdro.storage import Tensors


class Store:
    """This one keeps nothing. What another keeps is not covered by ε, and must stay private.

    Attributes:
        features: A folder for the images' fixed features.
    """

    features: Path | None = None

    def once(self, name: str, work: Callable[[], Tensors]) -> Tensors:
        """What `work` gives, in this attempt or an earlier one."""
        return work()

    def training(self, name: str, network: nn.Module) -> AbstractContextManager[Checkpoint | None]:
        """Where DP-SGD saves its progress on this network."""
        return nullcontext()
