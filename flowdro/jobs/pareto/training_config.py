"""The keys that `pareto` and `tune` share: what DP-SGD trains, and where. No torch is imported."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from flowdro.base.checks import check_choice, check_positive
from flowdro.base.errors import InputError
from flowdro.base.imports import is_spec
from flowdro.datamodules.core.options import DataSource
from flowdro.privacy.pareto.axes import SpaceConfig
from flowdro.settings.job_config import DeviceConfig, JobConfig
from flowdro.settings.parsing import changed

MOST_WORKERS = 256


@dataclass
class PrivateTrainingConfig(JobConfig):
    """Private trainings of one model on one data set.

    Attributes:
        cluster: Where the workers run: local, slurm, slurm-gpu or a cluster's YAML file.
        wait: Stay until what was submitted to SLURM has ended.
        schema: A YAML file with the public classes, ranges and categories of a table.
        features: Train on fixed features of images: scattering, or a public backbone as timm:NAME.
            timm:NAME@SIDE scales the images to that many pixels for it.
        model: Your own factory or class, as file.py:name. By default, a stack of linear layers.
        weights: Weights for it to start from. They must not depend on the private data.
        loss: cross-entropy, hinge, or your own per-sample loss as file.py:name.
    """

    workers: int = 1
    cluster: str | None = None
    wait: bool = False
    schema: str | None = None
    features: str | None = None
    model: str | None = None
    loss: str = "cross-entropy"
    space: SpaceConfig = field(default_factory=SpaceConfig)
    trainer: DeviceConfig = field(default_factory=DeviceConfig)

    @property
    def source(self) -> DataSource:
        """The settings that decide the data."""
        source = replace(super().source, task="classification")
        # Nothing moves the data here, so its values may lie anywhere, unless features need pixels.
        is_free = "normalized" in source.contents.options and self.features is None
        return replace(source, bounds=(-math.inf, math.inf)) if is_free else source

    def check(self) -> None:
        super().check()
        check_positive(workers=self.workers)
        if self.workers > MOST_WORKERS:
            raise InputError(f"workers is {self.workers}; give at most {MOST_WORKERS}.")
        self.space.axes()

    def check_training(self) -> None:
        """Refuse data, features, a model or a loss that DP-SGD cannot use."""
        self.source.check()
        if not re.fullmatch(r"(scattering|timm:[^@]+(@[1-9]\d*)?)?", self.features or ""):
            raise InputError(f"features is {self.features!r}; give scattering or timm:NAME.")
        if not is_spec(self.loss):
            check_choice("loss", self.loss, ("cross-entropy", "hinge"))
        if self.model is None:
            for key in changed(self).keys() & {"weights", "model_args", "space.custom"}:
                raise InputError(f"--{key} is for your own model. Name it with --model.")
        elif not is_spec(self.model):
            raise InputError(
                f"model is {self.model!r}; name your own as file.py:name. For the built-in "
                "network, leave it out and set --space.hidden."
            )

    def portable(self) -> Self:
        """The settings with absolute paths and no folder, to reproduce the run from anywhere."""
        return replace(super().portable(), cluster=None, wait=False)

    def files(self) -> dict[str, Path]:
        """The user's data, weights and schema, by key."""
        return super().files() | ({"schema": Path(self.schema).expanduser()} if self.schema else {})
