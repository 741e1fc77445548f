"""A mechanism as one file, which holds no seed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from flowdro import storage
from flowdro.datamodules.core.schema import Schema
from flowdro.privacy.mechanisms.base import Mechanism
from flowdro.privacy.mechanisms.registry import MECHANISMS
from flowdro.problem.budget import Budget
from flowdro.training.isolation import seeded


@dataclass(frozen=True)
class FittedMechanism:
    """A mechanism by its name, fitted to a radius on data of some schema."""

    name: str
    radius: float
    mechanism: Mechanism
    schema: Schema

    def save(self, path: Path) -> None:
        facts = {"name": self.name, "radius": self.radius, "design": self.mechanism.design}
        facts["schema"] = self.schema.to_dict()
        storage.MECHANISM.write_tensors(path, self.mechanism.state_dict(), facts)

    @classmethod
    def load(cls, path: Path, device: torch.device) -> Self:
        """The inverse of `save`. No code in the file is run."""
        tensors, facts = storage.MECHANISM.read_tensors(path)
        name, schema = facts["name"], Schema.from_dict(facts["schema"])
        MECHANISMS.check(name)
        with seeded(0, torch.device("cpu")):
            mechanism = MECHANISMS[name].blank(schema, facts["design"])
        mechanism.load_state_dict(tensors)
        return cls(name, facts["radius"], mechanism.requires_grad_(False).to(device), schema)


def stage_name(mechanism: str, radius: float) -> str:
    """What a mechanism's files and stages are called, such as `dpm-radius-0.5`."""
    return f"{mechanism}-{Budget(radius).name}"
