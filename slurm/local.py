"""Jobs on this machine's cores or GPUs, for as long as the process that submitted them lives."""

import os
import shutil
import signal
import socket
import subprocess
import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field
from pathlib import Path

from flowdro import storage
from flowdro.base import processes
from flowdro.base.errors import InputError
from flowdro.base.locks import LockedError, is_locked, lock
from flowdro.slurm.node import Attempt
from flowdro.slurm.scheduler import Call, JobSize, QueueEntry, Scheduler, exit_cause


@dataclass
class _Job:
    call: Call
    size: JobSize
    after: frozenset[str]
    gpus: list[str] = field(default_factory=list)
    process: processes.Process | None = None


@dataclass
class Local(Scheduler):
    """The submitter starts jobs whenever it looks at the `queue`. Others read its notice."""

    detached = False
    poll_seconds = 0.2

    _jobs: dict[str, _Job] = field(default_factory=dict)
    _ended: dict[str, QueueEntry] = field(default_factory=dict)
    _ownership: ExitStack | None = None
    _released: bool = False
    _gpus: list[str] = field(default_factory=list)

    def __exit__(self, *_: object) -> None:
        if self._ownership is not None:
            self.cancel()
            self._ownership.close()
            self._ownership = None

    def check(self, sizes: Collection[JobSize]) -> None:
        self._gpus = [] if self.config.gpus == 0 else visible_gpus()
        if (self.config.gpus or 0) > len(self._gpus):
            raise InputError(
                f"gpus is {self.config.gpus}, but this machine has {len(self._gpus)}. Lower it."
            )

    def describe(self, size: JobSize, count: int) -> str:
        return f"On this machine, {min(self._width, count)} at a time."

    def submit(
        self, calls: Sequence[Call], size: JobSize, after: Collection[str] = ()
    ) -> list[str]:
        if self._ownership is None:
            stack = ExitStack()
            try:
                stack.enter_context(lock(self.folder / ".lock", wait=False))
            except LockedError:
                raise InputError(
                    "another process is running these tasks. Wait for it, or cancel them."
                ) from None
            self._ownership = stack
        batch, waits = uuid.uuid4().hex[:6], frozenset(after)
        jobs = {f"{batch}_{index}": _Job(call, size, waits) for index, call in enumerate(calls)}
        self._jobs |= jobs
        self._announce()
        return list(jobs)

    def release(self) -> None:
        self._released = True
        self.queue()

    def queue(self) -> dict[str, QueueEntry]:
        if self._ownership is None:
            return self._announced("queue") if is_locked(self.folder / ".lock") else {}
        if self._released:
            has_ended, has_started = self._reap(), self._start_ready()
            if has_ended or has_started:
                self._announce()
        return self._own_queue()

    def history(self, ids: Collection[str]) -> dict[str, QueueEntry]:
        return self._announced("ended")

    def cancel(self, ids: Collection[str] | None = None) -> None:
        if self._ownership is not None:
            chosen = [name for name in self._jobs if ids is None or name in ids]
            processes.stop(filter(None, (self._jobs.pop(name).process for name in chosen)))
            self._ended |= dict.fromkeys(chosen, QueueEntry("cancelled"))
            self._announce()
        elif ids is None and self.queue():
            # The lock proves that the owner is alive, and so that its pid is no other process's.
            notice = storage.LOCAL_QUEUE.read_json(self.folder / "local.json")
            if notice["host"] != socket.gethostname():
                raise InputError(f"these tasks run on {notice['host']}. Cancel them from there.")
            os.kill(notice["pid"], signal.SIGTERM)

    def logs(self, job: str) -> list[Path]:
        return [self.folder / f"{job}.log"]

    @property
    def _width(self) -> int:
        fitting = processes.cores() // self.config.cpus
        if self._gpus:
            fitting = len(self._gpus) // (self.config.gpus or 1)
        return self.config.parallelism or max(fitting, 1)

    def _reap(self) -> bool:
        before = len(self._jobs)
        for name, job in list(self._jobs.items()):
            if job.process is not None and job.process.poll() is not None:
                status = job.process.returncode
                processes.stop([job.process])
                failure = QueueEntry("failed", exit_cause(status))
                self._ended[name] = failure if status else QueueEntry("completed")
                del self._jobs[name]
        return len(self._jobs) < before

    def _start_ready(self) -> bool:
        running = [job for job in self._jobs.values() if job.process is not None]
        before = len(running)
        for name, job in self._jobs.items():
            if len(running) >= self._width:
                break
            if job.process is None and self._jobs.keys().isdisjoint(job.after):
                users = Counter(gpu for other in running for gpu in other.gpus)
                count = {"distributed": self.config.gpus or 1, "single": 1, "light": 0}[job.size]
                job.gpus = sorted(self._gpus, key=users.__getitem__)[:count]
                environment = processes.thread_limit(self.config.cpus)
                environment |= {"CUDA_VISIBLE_DEVICES": ",".join(job.gpus), "SUBMITIT_EXECUTOR": ""}
                attempt = Attempt(job.call, dict(self.environment), Path.cwd())
                with self.logs(name)[0].open("ab") as log:
                    job.process = processes.start(attempt, environment, log)
                running.append(job)
        return len(running) > before

    def _own_queue(self) -> dict[str, QueueEntry]:
        return {
            name: QueueEntry("running", f"pid {job.process.pid}")
            if job.process
            else QueueEntry("pending")
            for name, job in self._jobs.items()
        }

    def _announce(self) -> None:
        notice: dict[str, object] = {"host": socket.gethostname(), "pid": os.getpid()}
        for part, jobs in (("queue", self._own_queue()), ("ended", self._ended)):
            notice[part] = {name: astuple(seen) for name, seen in jobs.items()}
        storage.LOCAL_QUEUE.write_json(self.folder / "local.json", notice)

    def _announced(self, part: str) -> dict[str, QueueEntry]:
        path = self.folder / "local.json"
        jobs = storage.LOCAL_QUEUE.read_json(path).get(part, {}) if path.exists() else {}
        return {name: QueueEntry(*facts) for name, facts in jobs.items()}


def visible_gpus() -> list[str]:
    """The CUDA devices that this process may use, found without torch."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None:
        return [name for name in chosen.split(",") if name.strip() not in ("", "-1")]
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if found.returncode else found.stdout.split()
