"""The one way to write and read a versioned file: JSON, or tensors with facts beside them.

Every write is atomic. A file of an earlier version is migrated as it is read, and one of a later
version is refused. Only the methods for tensors import torch.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from flowdro.base.errors import InputError
from flowdro.base.files import atomic_path, reread_if_stale, write_text
from flowdro.storage.migrations import Stored, migrate

if TYPE_CHECKING:
    from torch import Tensor

Tensors = dict[str, "Tensor"]


class DamagedError(InputError):
    """A stored file is cut short or garbled."""


@dataclass(frozen=True)
class StoredFormat:
    """A kind of file, and the version of it that is written today.

    Attributes:
        remedy: What to do with a damaged file.
    """

    kind: str
    version: int = 1
    remedy: str = "To have it made again, delete it and run the same command."

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        stored = {"format": self.version} | {k: v for k, v in content.items() if k != "format"}
        write_text(path, json.dumps(stored, indent=1) + "\n")

    def read_json(self, path: Path, *required: str) -> dict[str, Any]:
        """The content, with its version as `format`. It is damaged if it lacks a required key."""
        with self.reading(path):
            content = json.loads(reread_if_stale(path.read_bytes))
            content = self.upgraded(Stored(path, content), content["format"]).facts
            return {key: content[key] for key in [*content, *required]}

    def write_tensors(
        self, path: Path, tensors: Mapping[str, "Tensor"], facts: Mapping[str, Any]
    ) -> None:
        """Write a safetensors file, with `facts` as JSON in its header."""
        from safetensors.torch import save

        plain = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
        header = json.dumps(
            {"kind": self.kind, "format": self.version, "facts": facts}, default=_plain
        )
        with atomic_path(path) as partial:
            partial.write_bytes(save(plain, metadata={"flowdro": header}))

    def read_tensors(self, path: Path) -> tuple[Tensors, dict[str, Any]]:
        """The tensors, on the CPU, and the facts."""
        if not path.is_file():
            raise InputError(f"there is no file {path}. Check the path.")
        with self.reading(path), safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {}).get("flowdro", "{}"))
            if header.get("kind") != self.kind:
                raise InputError(f"{path} does not hold flowdro's {self.kind}. Check the path.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            stored = self.upgraded(Stored(path, header["facts"], tensors), header["format"])
            return stored.tensors, stored.facts

    def holds(self, path: Path) -> bool:
        """Whether `path` is a file of tensors of this kind."""
        try:
            with safe_open(path, framework="np") as file:
                return json.loads(file.metadata()["flowdro"])["kind"] == self.kind
        except (OSError, ValueError, KeyError, TypeError, SafetensorError):
            return False

    def upgraded(self, stored: Stored, version: int | str) -> Stored:
        """What a file of that version holds, as today's version would hold it."""
        if int(version) > self.version:
            raise InputError(f"{stored.path} was written by a newer flowdro. Upgrade to open it.")
        migrate(self.kind, stored, int(version))
        return stored

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Report a failure to make sense of the file as damage to it."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
            raise DamagedError(f"{path} is damaged ({error}). {self.remedy}") from error


def _plain(number: Any) -> Any:
    """A NumPy number, which a user may give as a setting, as Python's."""
    return number.item()
