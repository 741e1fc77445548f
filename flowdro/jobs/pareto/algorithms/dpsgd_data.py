"""The data of a private training, and all that turned its records into a network's inputs."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, Self

import torch

from flowdro.base.errors import InputError
from flowdro.base.places import cache_dir
from flowdro.datamodules.core.splits import Splits
from flowdro.datamodules.sources import open_data
from flowdro.jobs.pareto.training_config import PrivateTrainingConfig
from flowdro.privacy.dp.units import Units
from flowdro.privacy.inputs.preprocessing import Feature
from flowdro.privacy.inputs.schema import declared_schema
from flowdro.privacy.inputs.splits import read_by_schema, standardised
from flowdro.training.features import cached_features


@dataclass(frozen=True)
class TrainingData:
    """Splits, and their `preprocessing` as JSON values. `units` leave out rows with no label."""

    splits: Splits
    preprocessing: dict[str, Any]
    units: Units | None

    @classmethod
    def read(cls, config: PrivateTrainingConfig) -> Self:
        """The config's data, before any fixed features."""
        columns: list[Feature] = []
        public, units = (
            config.schema and declared_schema(config.schema, config.loader.classes),
            None,
        )
        if public:
            (splits, usable), columns = read_by_schema(config.source, public), public.features
            units = None if usable.all() else Units.of(usable)
        else:
            splits = open_data(config.source)
            if splits.schema.kind == "table":
                splits, columns = standardised(splits)
        schema, loader = splits.schema, config.loader
        if config.features and schema.kind != "image":
            raise InputError(f"--features is for images, and {config.data} holds none.")
        # Images from any source but an array are pixels, unless they are the user's own tensors.
        is_pixels = schema.kind == "image" and not config.source.is_datamodule
        reading = {
            "scale": schema.reading.get("scale", 255 if is_pixels else 1),
            "channels_last": schema.reading.get("channels_last", False),
            "input_key": schema.reading.get("input_key"),
            "delimiter": loader.separator,
            "decimal": loader.decimal,
            "encoding": loader.encoding,
        }
        preprocessing = {
            "kind": schema.kind,
            "shape": schema.shape,
            "classes": schema.classes,
            "label": None,
            "columns": [asdict(column) for column in columns],
            "reading": reading,
            "features": config.features,
        }
        return cls(splits, preprocessing, units)

    def with_features(self, device: torch.device) -> Self:
        """The same with each image replaced by its features, which are kept in the cache."""
        if (name := self.preprocessing["features"]) is None:
            return self
        splits, folder = self.splits, cache_dir() / "features"
        extracted = cache(lambda part: cached_features(name, part, folder, device))
        train, val, test = map(extracted, (splits.train, splits.val, splits.test))
        schema = replace(splits.schema, shape=tuple(train[0][0].shape))
        return replace(self, splits=replace(splits, train=train, val=val, test=test, schema=schema))
