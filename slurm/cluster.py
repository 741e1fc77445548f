"""Jobs on SLURM, submitted through submitit and followed with SLURM's own commands."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.base.processes import thread_limit
from flowdro.slurm.node import Attempt
from flowdro.slurm.scheduler import (
    Call,
    JobSize,
    JobState,
    QueueEntry,
    Scheduler,
    SlurmError,
    exit_cause,
)

_TIMEOUT_SECONDS = 120

# Defaults for SLURM's commands, which would filter or reformat their answers.
_PREFERENCES = ("SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "SCONTROL_")

_QUEUED: dict[str, JobState] = {"RUNNING": "running", "COMPLETING": "ending"}
_CAUSES = {
    "TIMEOUT": "it reached its time limit before it could save and be requeued; raise "
    "grace_seconds or time",
    "OUT_OF_MEMORY": "it ran out of memory; raise the cluster's memory",
    "NODE_FAIL": "its node failed",
    "PREEMPTED": "it was preempted, and this cluster does not requeue",
    "DEADLINE": "it missed its deadline",
}
_ENDINGS = {"COMPLETED": QueueEntry("completed"), "CANCELLED": QueueEntry("cancelled")}
_ENDINGS |= {state: QueueEntry("failed", cause) for state, cause in _CAUSES.items()}


@dataclass
class Slurm(Scheduler):
    """All jobs carry the tag as their name, so that an id which is reused can never mislead."""

    detached = True
    poll_seconds = 15.0

    # Some partitions accept no job without a GPU.
    _light_needs_gpu: bool = False

    def check(self, sizes: Collection[JobSize]) -> None:
        if re.search(r"[%\\\x00-\x1f]", str(self.folder)):
            raise InputError(
                f"SLURM cannot write logs to {self.folder}: it reads % and \\ in a path as "
                "patterns. Choose another --out."
            )
        _run("sbatch", "--version")
        for name in self.config.partition.split(",") if self.config.partition else ():
            check_choice("partition", name, _run("sinfo", "--all", "-h", "--format=%R").split())
        for size in sizes:
            refusal = self._refusal(size)
            if refusal and size == "light" and self.config.gpus:
                self._light_needs_gpu = True
                refusal = self._refusal(size)
            if refusal:
                raise InputError(
                    f"SLURM would refuse these jobs, so none was submitted ({refusal}). "
                    "Change the cluster's settings; --dry_run shows the script."
                )

    def describe(self, size: JobSize, count: int) -> str:
        from submitit.slurm.slurm import _make_sbatch_string

        command = [sys.executable, "-u", "-m", "submitit.core._submit", str(self.folder)]
        parameters = self._parameters(size)
        parameters["map_count"] = count if count > 1 else None
        return _make_sbatch_string(shlex.join(command), self.folder, **parameters)

    def submit(
        self, calls: Sequence[Call], size: JobSize, after: Collection[str] = ()
    ) -> list[str]:
        import submitit

        attempts = [Attempt(call, dict(self.environment), Path.cwd()) for call in calls]
        ids: list[str] = []
        config = _run("scontrol", "show", "config") if len(calls) > 1 else ""
        limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
        most = max(min(map(int, limits), default=1001), 1)
        for first in range(0, len(attempts), most):
            executor = submitit.SlurmExecutor(self.folder, self.config.max_requeues)
            # Each array has a limit of its own, so only one at a time may run.
            waits = [*after, *ids[-1:]] if self.config.parallelism else after
            executor.update_parameters(**self._parameters(size, waits))
            try:
                with self._outside_any_job():
                    ids += [
                        job.job_id for job in executor.submit_array(attempts[first : first + most])
                    ]
            except submitit.core.utils.FailedJobError as error:
                raise SlurmError(f"sbatch says: {_complaint(str(error))}") from error
        return ids

    def release(self) -> None:
        held = [job for job, seen in self.queue().items() if seen.detail == "JobHeldUser"]
        if held:
            _run("scontrol", "release", ",".join(_arrays(held)))

    def queue(self) -> dict[str, QueueEntry]:
        flags = ["--all", "--array", "--noheader", f"--name={self.tag}", "--format=%i|%T|%N|%r"]
        rows = (line.strip().split("|", 3) for line in _run("squeue", *flags).splitlines())
        return {
            job: QueueEntry(_QUEUED.get(state, "pending"), nodes or reason.removeprefix("None"))
            for job, state, nodes, reason in rows
        }

    def history(self, ids: Collection[str]) -> dict[str, QueueEntry]:
        # An element of an array that was cancelled while pending may have no record.
        flags = ["--noheader", "--parsable2", "--format=JobID,State,ExitCode"]
        try:
            text = _run("sacct", *flags, "--jobs=" + ",".join(_arrays(ids))) if ids else ""
        except (SlurmError, InputError):  # Not every cluster keeps accounts.
            return {}
        endings: dict[str, QueueEntry] = {}
        for name, state, code in (line.split("|") for line in text.splitlines()):
            job, _, step = name.partition(".")
            status, signal = map(int, code.split(":"))
            if not step:
                # The accounts lag behind the queue, so they may still call the job running.
                failure = {"FAILED": QueueEntry("failed", exit_cause(-signal or status))}
                if ending := (_ENDINGS | failure).get(state.split()[0]):
                    endings[job] = ending
            elif step.isdecimal() and job in endings and endings[job].detail.startswith("exit"):
                # Only its step tells that a process was killed.
                killed = QueueEntry("failed", exit_cause(-signal)) if signal else endings[job]
                endings[job] = _ENDINGS[state] if state == "OUT_OF_MEMORY" else killed
        return endings

    def cancel(self, ids: Collection[str] | None = None) -> None:
        if ids is None:
            # Otherwise the end of a running job could start one that waits for it.
            _run("scancel", f"--name={self.tag}", "--state=PENDING")
            _run("scancel", f"--name={self.tag}")
        elif ours := self.queue().keys() & ids:
            _run("scancel", "--quiet", *sorted(ours))

    def logs(self, job: str) -> list[Path]:
        return [self.folder / f"{job}_{rank}_log.out" for rank in range(self.config.processes)]

    def _refusal(self, size: JobSize) -> str | None:
        try:
            with self._outside_any_job():
                _run("sbatch", "--test-only", script=self.describe(size, 1))
        except SlurmError as error:
            return str(error)
        return None

    def _parameters(self, size: JobSize, after: Collection[str] = ()) -> dict[str, Any]:
        config = self.config
        most = {"distributed": config.gpus or 0, "single": 1, "light": int(self._light_needs_gpu)}
        gpus = min(config.gpus or 0, most[size])
        # Unlike --gpus-per-node, --gres works with every select plugin and version of SLURM.
        flags = config.flags
        gres = [name for name in str(flags.pop("gres", "")).split(",") if name]
        if gpus and not any(name.partition(":")[0] == "gpu" for name in gres):
            gres.append(":".join(filter(None, ["gpu", config.gpu_type, str(gpus)])))
        threads = " ".join(f"{name}={count}" for name, count in thread_limit(config.cpus).items())
        return {
            "job_name": self.tag,
            "partition": config.partition,
            "account": config.account,
            "qos": config.qos,
            "constraint": config.constraint,
            "time": config.minutes,
            "nodes": config.nodes if size == "distributed" else 1,
            "ntasks_per_node": gpus or 1,
            "gres": ",".join(gres) or None,
            "cpus_per_task": config.cpus,
            "mem": config.memory,
            "array_parallelism": config.parallelism or 1 << 20,
            "dependency": "afterany:" + ":".join(_arrays(after)) if after else None,
            "signal_delay_s": config.grace,
            "setup": [f"export {threads}", *config.setup],
            # The first rank may take longer than the others to save, but ends if they fail.
            "srun_args": [f"--cpus-per-task={config.cpus}", "--kill-on-bad-exit=1", "--wait=0"],
            "stderr_to_stdout": True,
            "wckey": None,
            "additional_parameters": {"hold": True, "requeue": True} | flags,
        }

    @contextmanager
    def _outside_any_job(self) -> Iterator[None]:
        """A job that inherited the SLURM_* of the job that submits it would die or hang."""
        from submitit.helpers import clean_env

        # These would beat the script, so they count only where the settings are silent.
        silent = [key for key in ("account", "partition", "qos") if not getattr(self.config, key)]
        names = ["SLURM_CONF", "SLURM_CONF_SERVER", *(f"SBATCH_{key.upper()}" for key in silent)]
        kept = {name: os.environ[name] for name in names if name in os.environ}
        with clean_env():
            os.environ.update(kept)
            yield


def _run(*command: str, script: str = "") -> str:
    """What a command prints, given `script` as its input."""
    if shutil.which(command[0]) is None:
        raise InputError(
            f"there is no {command[0]} on the PATH, so SLURM cannot be reached from here. Go to a "
            "login node or load its module; or, for a new sweep, use --cluster local."
        )
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            errors="replace",
            env={k: v for k, v in os.environ.items() if not k.startswith(_PREFERENCES)},
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        raise SlurmError(f"{command[0]} says: {_complaint(done.stderr)}")
    return done.stdout


def _complaint(output: str) -> str:
    """A command's errors, on one line."""
    lines = (re.sub(r"^(\w+: )?error: ", "", line).strip(" .") for line in output.splitlines())
    return "; ".join(dict.fromkeys(filter(None, lines)))


def _arrays(ids: Collection[str]) -> list[str]:
    """Those jobs, with whole arrays in place of their elements."""
    return sorted({job.partition("_")[0] for job in ids})
