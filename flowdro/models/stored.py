"""Our own files of tensors: safetensors, with a kind, a format version and facts as JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.base.files import atomic_path


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], kind: str, version: int, facts: Mapping[str, Any]
) -> None:
    """Write the file atomically."""
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    header = json.dumps({"kind": kind, "format": version, "facts": facts})
    with atomic_path(path) as partial:
        partial.write_bytes(save(plain, metadata={"flowdro": header}))


def load_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the facts of a file of this `kind`, up to format `version`."""
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {}).get("flowdro", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"cannot read {path} ({error}). If it is damaged, delete it and run again."
        ) from error
    if header.get("kind") != kind:
        raise InputError(f"{path} does not hold flowdro's {kind}. Check the path.")
    if header["format"] > version:
        raise InputError(f"{path} was written by a newer flowdro. Upgrade to open it.")
    return tensors, header["facts"]


def kind_in(path: Path) -> str | None:
    """The kind of one of our files, or None for any other."""
    try:
        with safe_open(path, framework="pt") as file:
            return json.loads((file.metadata() or {}).get("flowdro", "{}")).get("kind")
    except (OSError, ValueError, SafetensorError):
        return None
