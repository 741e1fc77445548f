"""What a search has done so far, with a file for each result so that none is ever rewritten."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flowdro import storage
from flowdro.base.files import short_hash
from flowdro.privacy.pareto.trials import Trial

# What is found out for a trial: its own result, and then the measurements for the report.
TRIAL, FRESH, BASELINES, DEVICE = "trial", "fresh", "baselines", "device"
# The settings of each model that has been released from the search.
RELEASE = "release"


class TrialStore:
    """The trials in a run folder, and the measurements that followed them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, trial: Trial) -> Trial:
        """Record a trial: as pending when it is proposed, and again when it ends."""
        self.write(TRIAL, trial.number, asdict(trial))
        return trial

    def trials(self) -> list[Trial]:
        """Every saved trial, in order."""
        return [self.trial(number) for number in self.numbers(TRIAL)]

    def trial(self, number: int) -> Trial:
        """The trial as it was last saved."""
        return Trial(**self.read(TRIAL, number))

    def has(self, kind: str, number: int) -> bool:
        """Whether that trial has its result of this `kind`."""
        if kind == TRIAL:
            return self.trial(number).status != "pending"
        return self._file(kind, number).exists()

    def numbers(self, kind: str) -> list[int]:
        """The numbers of the trials that have a file of this `kind`, in order."""
        files = self._file(kind, 0).parent.glob(f"{kind}-*.json")
        return sorted(int(path.stem.rpartition("-")[2]) for path in files)

    def progress(self, kind: str, trial: Trial, identity: Mapping[str, Any]) -> Path:
        """The folder for the work towards that result, which goes when the result is written."""
        # A worker may still save here after its search has been overwritten by another.
        search = short_hash([identity, trial.settings])
        return self.folder / "checkpoints" / "progress" / f"{kind}-{trial.number}-{search}"

    def write(self, kind: str, number: int, content: Any) -> None:
        storage.TRIAL.write_json(self._file(kind, number), {"content": content})
        for progress in self.folder.glob(f"checkpoints/progress/{kind}-{number}-*"):
            shutil.rmtree(progress, ignore_errors=True)

    def read(self, kind: str, number: int) -> Any:
        return storage.TRIAL.read_json(self._file(kind, number), "content")["content"]

    def _file(self, kind: str, number: int) -> Path:
        folder = "checkpoints" if kind == TRIAL else "outcomes"
        return self.folder / folder / f"{kind}-{number:06d}.json"
