"""The one way to hand work to a cluster or to this machine's pool, and to follow it."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from flowdro.base import stopping
from flowdro.base.errors import InputError, RunError
from flowdro.base.progress import ProgressListener
from flowdro.launch.manifest import ManifestEntry, manifest_for
from flowdro.launch.status import TaskStatus, failures, tally, task_statuses
from flowdro.reporting.summary import Summary
from flowdro.runs.folder import RunFolder
from flowdro.slurm.config import ClusterConfig
from flowdro.slurm.scheduler import Call, JobSize, SlurmError

_MOST_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Task:
    """A picklable call, which goes on from where it stopped if it is made again.

    Attributes:
        folder: The run folder that says whether it is done, relative to the submission's.
        after: The tasks that must have ended first, in any way.
    """

    name: str
    call: Call
    size: JobSize = "single"
    folder: str = "."
    after: frozenset[str] = frozenset()


class Submission(AbstractContextManager["Submission"]):
    """The tasks of one run folder. Those that run on this machine end when the block does."""

    def __init__(self, path: Path, cluster: ClusterConfig) -> None:
        self.path, self.cluster = path, cluster
        self.manifest = manifest_for(path, cluster)
        self.scheduler = self.manifest.scheduler()

    def __exit__(self, *_: object) -> None:
        self.scheduler.__exit__()

    def statuses(self) -> dict[str, TaskStatus]:
        """The state of each task that was ever submitted."""
        return task_statuses(self.manifest, self.scheduler)

    def queued(self) -> set[str]:
        """The tasks that wait or run, once those that are on their way out have gone."""
        queue = self.scheduler.settle("ending")
        return {name for name, entry in self.manifest.tasks.items() if entry.job in queue}

    def already_queued(self) -> str:
        """Start whatever a killed submitter left on hold, and say that nothing is missing."""
        self.scheduler.release()
        return "All that is missing is in the queue already. Nothing more was submitted."

    @contextmanager
    def submitting(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Queue the tasks on hold, and start them after the block, once all are on record.

        If one is refused or the block fails, all are withdrawn. The caller holds the folder's lock.
        """
        manifest, scheduler = self.manifest, self.scheduler
        # With the token saved, even a submission that is killed can be found and cleared away.
        manifest.save()
        earlier = set(scheduler.queue())
        if strays := earlier - {entry.job for entry in manifest.tasks.values()}:
            scheduler.cancel(strays)
        try:
            self._send(tasks, earlier - strays)
            yield
            manifest.save()
        except BaseException as error:
            with stopping.ignoring():
                scheduler.cancel(scheduler.queue().keys() - earlier)
            if isinstance(error, SlurmError):
                raise InputError(
                    f"SLURM refused a job, so all of this submission was withdrawn ({error}). "
                    "If there is a limit on queued jobs, submit a smaller grid and extend it later."
                ) from error
            raise
        scheduler.release()

    def left_running(self, news: str) -> Summary:
        """What to tell a user who does not wait."""
        name = shlex.quote(str(self.path))
        footer = (
            f"You may log out. To follow: flowdro status {name}   To stop: flowdro cancel {name}"
        )
        return Summary(news, footer=footer)

    def wait(self, listener: ProgressListener) -> RunFolder:
        """The finished run, once the queue is empty; or else an error with each failure's cause."""
        self.scheduler.wait(listener)
        run = RunFolder.open(self.path)
        if run.done:
            return run
        # A task may have submitted others.
        states = task_statuses(manifest_for(self.path, self.cluster), self.scheduler)
        lines = [f"{self.path} is not complete: {tally(states)}"]
        lines += failures(states)[:_MOST_FAILURES_SHOWN]
        lines.append("The same command runs only what is missing.")
        if run.record["status"] == "incomplete":
            lines.append(f"The rest is in {self.path / 'report.html'}.")
        raise RunError("\n  ".join(lines))

    def _send(self, tasks: Sequence[Task], queued: set[str]) -> None:
        """Submit neighbours of one size and the same prerequisites as one job array."""
        entries = self.manifest.tasks
        sent: list[str] = []
        for (size, after), group in groupby(tasks, key=lambda task: (task.size, task.after)):
            array = list(group)
            waits = {str(entries[name].job) for name in after & entries.keys()} & {*queued, *sent}
            if self.cluster.parallelism:
                # Each array has a limit of its own, so only one at a time may run.
                waits.update(sent)
            jobs = self.scheduler.submit([task.call for task in array], size, waits)
            for task, job in zip(array, jobs, strict=True):
                entries[task.name] = ManifestEntry(task.folder, job)
            sent += jobs
