"""How far one trial has come, so that a search ends under a time limit shorter than a trial."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from flowdro import storage
from flowdro.base import stopping
from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.privacy.pareto.trials import DeviceError
from flowdro.training.config import TrainerConfig


class TrialCheckpoint(ProgressListener):
    """The finished parts of a trial or a measurement. An algorithm may add files to its `folder`.

    Args:
        folder: Without one, nothing is kept.
        secret: Whether the noise is secret, so that no generator's state may be written.

    Attributes:
        earlier_seconds: The time that earlier attempts spent on what they saved.
        is_resumed: Whether an earlier attempt left a record that can be read.
        faults: How many of them ended in a fault of the GPU.
    """

    def __init__(self, folder: Path | None = None, secret: bool = False) -> None:
        self.folder, self.secret = folder, secret
        self._record: dict[str, Any] = {"seconds": 0.0, "faults": 0, "parts": {}}
        self.is_resumed = False
        if folder is not None:
            with suppress(FileNotFoundError, InputError):  # Damaged progress is made again.
                self._record = storage.TRIAL_PROGRESS.read_json(folder / "progress.json")
                self.is_resumed = True
        self.earlier_seconds, self.faults = self._record["seconds"], self._record["faults"]
        self._started = self._saved = time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._record["faults"] += isinstance(error, DeviceError)
        if isinstance(error, DeviceError | stopping.Stopped | KeyboardInterrupt):
            self._write()

    @property
    def due(self) -> bool:
        """Whether it is time to save."""
        waited = time.perf_counter() - self._saved
        return bool(stopping.received()) or waited >= TrainerConfig.checkpoint_seconds

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """The JSON value that `work` gives, in this attempt or an earlier one."""
        if self.folder is None:
            return work()
        if name not in self._record["parts"]:
            self._record["parts"][name] = work()
            self._count_time()
            if self.due:
                self._write()
        return self._record["parts"][name]

    def checkpoint(self, stage: str) -> None:
        self._count_time()
        self._write()

    def _count_time(self) -> None:
        self._record["seconds"] = self.earlier_seconds + time.perf_counter() - self._started

    def _write(self) -> None:
        if self.folder is not None:
            storage.TRIAL_PROGRESS.write_json(self.folder / "progress.json", self._record)
        self._saved = time.perf_counter()


UNSAVED = TrialCheckpoint()
