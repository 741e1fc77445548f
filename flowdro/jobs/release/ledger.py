"""What has been spent on each data set. It is kept outside every release, and outlives them."""

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from flowdro import storage
from flowdro.base.files import make_writable, short_hash
from flowdro.base.rounding import rounded_up
from flowdro.base.text import counted


@dataclass(frozen=True)
class Ledger:
    """One file for each release from the data set of this name, so that no writer loses another's.

    A name counts and the contents do not: last month's file shares most of its people with this.
    """

    name: str

    @classmethod
    def of(cls, dataset: str | None, data: str | None) -> Self:
        """That of the name which the user gave, or else of the data's own."""
        return cls(dataset or Path(data or "").expanduser().absolute().name)

    @property
    def folder(self) -> Path:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        home = Path(os.environ.get("FLOWDRO_LEDGER") or state / "flowdro/ledger").expanduser()
        return home / f"{quote(self.name, safe='')[:100]}-{short_hash(self.name)}"

    def check(self) -> None:
        """Refuse to spend what could not be noted, or not be added up."""
        make_writable(self.folder, "Name another folder for the ledger in $FLOWDRO_LEDGER.")
        self.entries()

    def add(self, command: str, out: Path, privacy: Mapping[str, Any]) -> None:
        """Note a release. Do so before it is written, so that none goes uncounted."""
        now = datetime.now(UTC)
        entry = {
            "dataset": self.name,
            "time": now.isoformat(timespec="seconds"),
            "command": command,
            "release": str(out.resolve()),
            **{
                key: privacy[key] for key in ("total_epsilon", "epsilon", "delta", "unit", "sha256")
            },
        }
        path = self.folder / f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.json"
        storage.LEDGER.write_json(path, entry)

    def entries(self) -> list[dict[str, Any]]:
        """The releases so far, oldest first."""
        paths = sorted(self.folder.glob("[!.]*.json"))
        return [storage.LEDGER.read_json(path, "total_epsilon", "delta", "unit") for path in paths]

    def notes(self) -> list[str]:
        """A sentence on all releases together. Their ε add, however each was chosen."""
        entries = self.entries()
        if not entries:
            return []
        if any(entry["total_epsilon"] is None for entry in entries):
            cost = "no total, since one came from a search"
        else:
            epsilon, delta = (sum(e[key] for e in entries) for key in ("total_epsilon", "delta"))
            unit = "person" if all(entry["unit"] == "person" for entry in entries) else "row"
            cost = f"ε = {rounded_up(epsilon)} (δ = {delta:.3g}) in all, for one {unit}"
        releases = counted(len(entries), "release")
        return [f"The ledger of {self.name!r} has {releases}, with {cost}: {self.folder}"]
