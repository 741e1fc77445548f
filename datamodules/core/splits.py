"""The base of every datamodule here: three disjoint sets of samples and their schema."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from flowdro.base import places
from flowdro.datamodules.core.samples import Samples
from flowdro.datamodules.core.schema import ColumnRule, Schema


@dataclass(frozen=True)
class Splits:
    """Models and flows learn on `train`, are calibrated on `val` and are reported on `test`.

    `notes` are sentences for the user on whatever reading changed or left out.
    `on_movement` are those of them that matter only to a job that moves the data.
    Of a table, `test_lines` gives each test sample's line, and `observed` each column's range.
    Of an array with more digits than float32, `exact` reads the file's own that has the test data.
    """

    train: Samples
    val: Samples
    test: Samples
    schema: Schema
    notes: list[str] = field(default_factory=list)
    on_movement: list[str] = field(default_factory=list)
    test_lines: Samples | None = None
    observed: dict[str, ColumnRule] = field(default_factory=dict)
    exact: Callable[[], np.ndarray] | None = None


class SplitDataModule(LightningDataModule, ABC):
    """A datamodule whose subclasses say only how to fetch (`prepare_data`) and `read` the data.

    Args:
        batch_size: Of the three loaders.
        data_dir: Where files are kept: by default `$FLOWDRO_DATA`, else the user's cache folder.
    """

    splits: Splits

    def __init__(self, batch_size: int = 256, data_dir: str | Path | None = None) -> None:
        super().__init__()
        self.data_dir = places.data_dir(data_dir)
        self.batch_size = batch_size

    @abstractmethod
    def read(self) -> Splits:
        """Load and split the data, after `prepare_data` has fetched it."""

    def setup(self, stage: str | None = None) -> None:
        if not hasattr(self, "splits"):
            self.splits = self.read()

    def train_dataloader(self) -> DataLoader[tuple[Tensor, Tensor]]:
        return DataLoader(self.splits.train, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[tuple[Tensor, Tensor]]:
        return DataLoader(self.splits.val, self.batch_size)

    def test_dataloader(self) -> DataLoader[tuple[Tensor, Tensor]]:
        return DataLoader(self.splits.test, self.batch_size)
