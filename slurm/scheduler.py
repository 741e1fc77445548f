"""What SLURM and the local pool have in common."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from flowdro.base.errors import RunError
from flowdro.base.progress import ProgressListener
from flowdro.slurm.config import ClusterConfig

Call = Callable[[], object]

# A `distributed` job gets all the nodes and GPUs, a `single` one device, and a `light` no GPU.
JobSize = Literal["distributed", "single", "light"]
JobState = Literal["pending", "running", "ending", "completed", "failed", "cancelled"]

_SETTLING_SECONDS, _MOST_SILENCES = 90, 20


class SlurmError(RunError):
    """A command ended with an error."""


@dataclass(frozen=True)
class QueueEntry:
    """What the scheduler knows of a job. `detail` is its nodes, or why it waits or ended."""

    state: JobState
    detail: str = ""


def exit_cause(status: int) -> str:
    """An exit status in words. A negative one is a signal."""
    return f"it was killed by signal {-status}" if status < 0 else f"exit status {status}"


@dataclass
class Scheduler(AbstractContextManager["Scheduler"], ABC):
    """The jobs that have one `tag`. They start in the current folder, with more `environment`.

    Attributes:
        folder: Where their scripts and logs go.
    """

    # Whether jobs go on after this process, and how often it is polite to ask after them.
    detached: ClassVar[bool]
    poll_seconds: ClassVar[float]

    config: ClusterConfig
    folder: Path
    tag: str
    environment: Mapping[str, str] = field(default_factory=dict)

    def __exit__(self, *_: object) -> None:
        """End the jobs that cannot outlive this process."""

    @abstractmethod
    def check(self, sizes: Collection[JobSize]) -> None:
        """Refuse, with nothing submitted, unless jobs of these sizes could run."""

    @abstractmethod
    def describe(self, size: JobSize, count: int) -> str:
        """How `count` calls would be run."""

    @abstractmethod
    def submit(
        self, calls: Sequence[Call], size: JobSize, after: Collection[str] = ()
    ) -> list[str]:
        """Queue a held job for each call, to run once the jobs `after` have ended in any way."""

    @abstractmethod
    def release(self) -> None:
        """Let the held jobs start."""

    @abstractmethod
    def queue(self) -> dict[str, QueueEntry]:
        """The jobs that have not ended, by id."""

    @abstractmethod
    def history(self, ids: Collection[str]) -> dict[str, QueueEntry]:
        """How those jobs ended, as far as that is on record."""

    @abstractmethod
    def cancel(self, ids: Collection[str] | None = None) -> None:
        """Ask those jobs to end; by default, all."""

    @abstractmethod
    def logs(self, job: str) -> list[Path]:
        """Where the processes of a job write, the first of them first."""

    def settle(self, *passing: JobState) -> dict[str, QueueEntry]:
        """The queue, once no job in it is in one of those states, or after a while."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while True:
            queue = self.queue()
            if time.monotonic() > deadline or all(s.state not in passing for s in queue.values()):
                return queue
            time.sleep(min(self.poll_seconds, 1))

    def wait(self, listener: ProgressListener) -> None:
        """Return once the queue is empty. The longer that takes, the less often it is asked."""
        started, silences = time.monotonic(), 0
        left = most = len(self.queue())
        if left and self.detached:
            print("Waiting. The jobs go on if you leave with Ctrl-C.", file=sys.stderr)
        listener.begin("jobs", most)
        while left:
            time.sleep(min(self.poll_seconds, 1 + (time.monotonic() - started) / 100))
            try:
                left, silences = len(self.queue()), 0
            except SlurmError:  # A busy controller drops a request now and then.
                silences += 1
                if silences == _MOST_SILENCES:
                    raise
            listener.advance("jobs", max(most - left, 0))
        listener.end("jobs")
