"""A trained network and its guarantee as the files of a release."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from safetensors.torch import save
from torch import nn

from flowdro import storage
from flowdro.models.wrappers import unwrapped
from flowdro.privacy.dp import composition
from flowdro.privacy.dp.composition import Noised
from flowdro.privacy.release.statement import statement


def packed(
    network: nn.Module, preprocessing: Mapping[str, Any], privacy: Mapping[str, Any]
) -> dict[str, bytes]:
    """The contents of each file, by name."""
    model = unwrapped(network)
    files = {
        "weights.safetensors": _weights(model),
        "preprocessing.json": _json({**preprocessing, "model": str(model).splitlines()}),
    }
    privacy = {
        **privacy,
        "flowdro_version": metadata.version("flowdro"),
        "accountant_version": f"dp-accounting {metadata.version('dp-accounting')}",
        "date": datetime.now(UTC).date().isoformat(),
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    return files | {"privacy.md": statement(privacy).encode(), "privacy.json": _json(privacy)}


def fingerprint(extractor: nn.Module) -> str | None:
    """SHA-256 of a backbone's weights, which its hub may change under the same name."""
    has_weights = any(True for _ in extractor.parameters())
    return hashlib.sha256(_weights(extractor)).hexdigest() if has_weights else None


def other_neighbours(
    trained_on: Sequence[Noised], held_out: Sequence[Noised], delta: float, grid: float, unit: str
) -> dict[str, Any]:
    """The entries of privacy.json for replacing a unit, and for people with several rows."""
    sides = [side for side in (trained_on, held_out) if side]
    replacing = max(composition.replacement_epsilon(side, delta, grid) for side in sides)
    return {
        "replacement_epsilon": _finite(replacing),
        "group_epsilons": {
            str(size): _finite(composition.group_epsilon(trained_on, held_out, delta, grid, size))
            for size in (composition.GROUP_SIZES if unit == "row" else ())
        },
    }


def _finite(epsilon: float) -> float | None:
    return epsilon if math.isfinite(epsilon) else None


def _weights(model: nn.Module) -> bytes:
    return save({name: t.cpu().contiguous().clone() for name, t in model.state_dict().items()})


def _json(content: Mapping[str, Any]) -> bytes:
    stored = {"format": storage.RELEASE.version, **content}
    return (json.dumps(stored, indent=1, default=_plain) + "\n").encode()


def _plain(value: Any) -> Any:
    """A NumPy value as Python's, and any other argument of a user's model as text."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)
