"""The true state of each task. Its run folder is believed first, then the queue, then the accounts.

The accounts lag and have gaps, and a job can end well without a result.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from flowdro.base.errors import InputError
from flowdro.base.locks import is_locked
from flowdro.launch.manifest import JobManifest
from flowdro.runs.folder import RunFolder, holds_run
from flowdro.slurm.node import killed_rank, last_error
from flowdro.slurm.scheduler import QueueEntry, Scheduler

TaskState = Literal["done", "running", "pending", "failed", "cancelled"]


@dataclass(frozen=True)
class TaskStatus:
    """A task's state, with where it runs, why it waits, or why it failed."""

    state: TaskState
    detail: str = ""
    job: str | None = None
    log: Path | None = None

    @property
    def active(self) -> bool:
        """Whether it will go on without being submitted again."""
        return self.state in ("running", "pending")


def task_statuses(manifest: JobManifest, scheduler: Scheduler) -> dict[str, TaskStatus]:
    """The state of each task, by name."""
    folders = {name: manifest.path / entry.folder for name, entry in manifest.tasks.items()}
    done = {name for name, folder in folders.items() if _is_done(folder)}
    # A finished sweep can be read where there is no SLURM.
    queue = scheduler.queue() if len(done) < len(folders) else {}
    left = {name: entry.job for name, entry in manifest.tasks.items() if entry.job not in queue}
    # These may have finished between the first look and the queue's answer.
    done |= {name for name in left.keys() - done if _is_done(folders[name])}
    history = scheduler.history([job for name, job in left.items() if job and name not in done])

    statuses = {}
    for name, entry in manifest.tasks.items():
        job = entry.job
        logs = scheduler.logs(job) if job else []
        if name in done:
            statuses[name] = TaskStatus("done", job=job)
        elif job is not None and job in queue:
            state: TaskState = "pending" if queue[job].state == "pending" else "running"
            statuses[name] = TaskStatus(state, queue[job].detail, job, logs[0])
        elif job is None and holds_run(folders[name]):
            statuses[name] = unsubmitted_status(RunFolder.open(folders[name]))
        elif entry.folder != "." and is_locked(folders[name] / ".lock"):
            statuses[name] = TaskStatus("running", "in a process of its own")
        else:
            statuses[name] = ended_status(job, history.get(job or ""), logs, folders[name])
    return statuses


def unsubmitted_status(run: RunFolder) -> TaskStatus:
    """The state of a run that has no job."""
    if run.done:
        return TaskStatus("done")
    if is_locked(run.path / ".lock"):
        return TaskStatus("running")
    if run.record["status"] in ("interrupted", "queued"):
        return TaskStatus("cancelled")
    return TaskStatus("failed", run.record.get("error") or "its process ended without a result")


def _is_done(folder: Path) -> bool:
    try:
        # A sweep's summary has done its part even if some tasks are missing from it.
        return RunFolder.open(folder).record["status"] in ("done", "incomplete")
    except InputError:
        return False


def ended_status(
    job: str | None, seen: QueueEntry | None, logs: list[Path], folder: Path
) -> TaskStatus:
    """The state of a job that has left the queue without its result in `folder`."""
    logs = [log for log in logs if log.exists()]
    errors = {log: last_error(log) for log in logs}
    causes = [(cause, log) for log, cause in errors.items() if cause]
    # When one rank fails the others repeat its cause, and only its own log has the traceback.
    causes.sort(key=lambda pair: pair[0].startswith("rank "))
    log = logs[0] if logs else None
    # Of a rank that was killed, the others know only that they have lost it. The accounts know if
    # it was for a reason of SLURM's own, and otherwise only the exit status of the others.
    killed = killed_rank(logs[0]) if len(logs) > 1 else None
    if killed:
        if seen is None or seen.detail.startswith(("exit", "it was killed")):
            return TaskStatus("failed", killed, job, log)
        causes = []
    if causes:
        return TaskStatus("failed", causes[0][0], job, causes[0][1])
    if seen is not None and seen.state == "failed":
        unwritten = "" if log else ", and left no log: can the nodes write to this folder?"
        return TaskStatus("failed", seen.detail + unwritten, job, log)
    if seen is not None and seen.state == "completed":
        return TaskStatus("failed", f"its job ended without a result in {folder}", job, log)
    if seen is None and log is not None:
        return TaskStatus("failed", "its job ended before it had a result", job, log)
    return TaskStatus("cancelled", "" if log else "it never started", job, log)


def tally(states: Mapping[str, TaskStatus]) -> str:
    """How many tasks are in each state."""
    counts = Counter(status.state for status in states.values())
    return ", ".join(f"{counts[s]:,} {s}" for s in get_args(TaskState) if counts[s]) + "."


def failures(states: Mapping[str, TaskStatus]) -> list[str]:
    """The cause and the log of each task that failed."""
    return [
        f"{name}: {status.detail}" + (f" (log: {status.log})" if status.log else "")
        for name, status in states.items()
        if status.state == "failed"
    ]
