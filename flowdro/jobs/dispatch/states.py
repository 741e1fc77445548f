"""The true state of each task. Its run folder is believed first, then the queue, then the accounts.

The accounts lag and have gaps, and a job can end well without a result.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from flowdro.base.errors import InputError
from flowdro.base.locks import is_locked
from flowdro.jobs.dispatch.roster import Roster
from flowdro.runs.folder import RunFolder
from flowdro.slurm.node import last_error
from flowdro.slurm.scheduler import Scheduler, Seen

State = Literal["done", "running", "pending", "failed", "cancelled"]

_SETTLING_SECONDS = 90


@dataclass(frozen=True)
class Standing:
    """A task's state, with where it runs, why it waits, or why it failed."""

    state: State
    detail: str = ""
    job: str | None = None
    log: Path | None = None

    @property
    def active(self) -> bool:
        """Whether it will go on without being submitted again."""
        return self.state in ("running", "pending")


def standings(roster: Roster, scheduler: Scheduler) -> dict[str, Standing]:
    """The state of each task, by name."""
    folders = {name: roster.path / entry.folder for name, entry in roster.tasks.items()}
    done = {name for name, folder in folders.items() if _is_done(folder)}
    # A finished sweep can be read where there is no SLURM.
    queue = scheduler.queue() if len(done) < len(folders) else {}
    left = {name: entry.job for name, entry in roster.tasks.items() if entry.job not in queue}
    # These may have finished between the first look and the queue's answer.
    done |= {name for name in left.keys() - done if _is_done(folders[name])}
    history = scheduler.history([job for name, job in left.items() if job and name not in done])

    found = {}
    for name, entry in roster.tasks.items():
        job = entry.job
        logs = scheduler.logs(job) if job else []
        if name in done:
            found[name] = Standing("done", job=job)
        elif job is not None and job in queue:
            found[name] = in_queue(job, queue[job], logs[0])
        elif is_locked(folders[name] / ".lock"):
            found[name] = Standing("running", "in a process of its own")
        else:
            found[name] = _ended(job, history.get(job or ""), logs, folders[name])
    return found


def in_queue(job: str, seen: Seen, log: Path | None = None) -> Standing:
    """The state of a job that has not ended."""
    return Standing("pending" if seen.state == "pending" else "running", seen.detail, job, log)


def settle(scheduler: Scheduler, unsettled: Callable[[Seen], bool]) -> dict[str, Seen]:
    """The queue, once no job in it is `unsettled`, or after a while."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    while any(map(unsettled, (queue := scheduler.queue()).values())):
        if time.monotonic() > deadline:
            break
        time.sleep(min(scheduler.poll_seconds, 1))
    return queue


def _is_done(folder: Path) -> bool:
    try:
        # A sweep's summary has done its part even if some tasks are missing from it.
        return RunFolder.open(folder).record["status"] in ("done", "incomplete")
    except InputError:
        return False


def _ended(job: str | None, seen: Seen | None, logs: list[Path], folder: Path) -> Standing:
    logs = [log for log in logs if log.exists()]
    causes = [(cause, log) for log in logs if (cause := last_error(log))]
    # When one rank fails, the others only say that they have lost it.
    causes.sort(key=lambda found: found[0].startswith(("RuntimeError", "Dist")))
    log = logs[0] if logs else None
    if causes:
        return Standing("failed", causes[0][0], job, causes[0][1])
    if seen is not None and seen.state == "failed":
        unwritten = "" if log else ", and left no log: can the nodes write to this folder?"
        return Standing("failed", seen.detail + unwritten, job, log)
    if seen is not None and seen.state == "completed":
        return Standing("failed", f"its job ended without a result in {folder}", job, log)
    if seen is None and log is not None:
        return Standing("failed", "its job ended before it had a result", job, log)
    return Standing("cancelled", "" if log else "it never started", job, log)
