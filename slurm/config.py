"""What each job asks of a cluster. Nothing here imports submitit."""

import math
import os
import re
from dataclasses import dataclass, field, fields
from typing import Literal

from flowdro.base.checks import check_choices, check_fields, check_non_negative, check_positive
from flowdro.base.errors import InputError

_TIME = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_KEY = re.compile(r"""(WANDB_API_KEY=|wandb\s+login\s+(--\S+\s+)*)["']?\w[\w-]{19,}""")
_FOR_LOCAL = ("scheduler", "gpus", "cpus", "parallelism", "scratch")

# Flags of sbatch that a key sets, or that flowdro needs for itself.
_TAKEN = {
    **{flag: flag for flag in ("partition", "account", "qos", "constraint", "time", "nodes")},
    **{"cpus-per-task": "cpus", "mem": "memory", "signal": "grace_seconds"},
    **dict.fromkeys(["gpus", "gpus-per-node", "gpus-per-task"], "gpus"),
    **dict.fromkeys(["array", "dependency", "job-name", "output", "error", "open-mode"], None),
    **dict.fromkeys(["ntasks", "ntasks-per-node", "no-requeue", "wait", "wrap", "clusters"], None),
    **dict.fromkeys(["parsable", "quiet", "test-only", "hold"], None),
}


@dataclass
class ClusterConfig:
    """Where tasks run, and what each of them gets.

    Attributes:
        scheduler: `local` runs them on this machine.
        partition: The partition. By default, the cluster's own.
        account: The account to charge.
        qos: The quality of service.
        constraint: Features that the nodes must have.
        time: The limit of one attempt, in minutes or as [D-]HH:MM:SS. A task goes on after it.
        nodes: The nodes of one task.
        gpus: Its GPUs on each node, with a process for each. By default none on SLURM, and
            locally one if there are any.
        gpu_type: The kind of GPU, such as a100.
        cpus: The cores, and so the threads, of each process.
        memory: The memory on each node, with its unit, as in 16G.
        parallelism: The most tasks to run at once. Locally, by default, as many as fit.
        grace_seconds: How long before its limit a task saves. By default 120, or a quarter of it.
        max_requeues: How often a task may reach its limit before it counts as failed.
        setup: Shell lines to run before each task.
        sbatch: More flags, each as --flag or --flag=value.
        scratch: A shared folder for data, pretrained networks and W&B's files.
    """

    scheduler: Literal["slurm", "local"] = "slurm"
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    time: int | str = 60
    nodes: int = 1
    gpus: int | None = None
    gpu_type: str | None = None
    cpus: int = 1
    memory: str | None = None
    parallelism: int | None = None
    grace_seconds: int | None = None
    max_requeues: int = 20
    setup: list[str] = field(default_factory=list)
    sbatch: list[str] = field(default_factory=list)
    scratch: str | None = None

    @property
    def minutes(self) -> int:
        """The time limit, rounded up as SLURM does."""
        if str(self.time).isdecimal():
            return int(self.time)
        clock = _TIME.fullmatch(str(self.time))
        if clock is None:
            raise InputError(f"time is {self.time}; give minutes, HH:MM:SS or D-HH:MM:SS.")
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return (24 * days + hours) * 60 + minutes + math.ceil(seconds / 60)

    @property
    def grace(self) -> int:
        """The seconds between the signal and the limit."""
        return min(120, 15 * self.minutes) if self.grace_seconds is None else self.grace_seconds

    @property
    def processes(self) -> int:
        """The processes of a task that uses all it is given."""
        return self.nodes * (self.gpus or 1)

    @property
    def flags(self) -> dict[str, str | bool]:
        """The extra flags of sbatch, by name."""
        flags: dict[str, str | bool] = {}
        for text in self.sbatch:
            flag = re.fullmatch(r"--([a-z][a-z-]*)(?:[= ](.+))?", text.strip())
            if flag is None:
                raise InputError(f"sbatch holds {text!r}; give --flag or --flag=value, in full.")
            name, value = flag.groups()
            if name in _TAKEN:
                remedy = f"Use the key {_TAKEN[name]}." if _TAKEN[name] else "Leave it out."
                raise InputError(f"sbatch holds --{name}, which flowdro itself decides. {remedy}")
            flags[name] = value or True
        return flags

    def check(self) -> None:
        """Refuse what no cluster could grant."""
        check_choices(self, "")
        check_fields(check_positive, self, "", ["nodes", "cpus", "parallelism", "grace_seconds"])
        check_fields(check_non_negative, self, "", ["gpus", "max_requeues"])
        check_positive(time=self.minutes)
        if self.grace >= min(60 * self.minutes, 65_536):
            raise InputError("grace_seconds leaves no time to work. Lower it, or raise time.")
        if self.memory is not None and not re.fullmatch(r"0|\d+[KMGT]B?", self.memory.upper()):
            raise InputError(f"memory is {self.memory}; give a whole number and a unit, as in 16G.")
        if self.gpu_type and not self.gpus:
            raise InputError("gpu_type is given, but no gpus. Say how many each node needs.")
        self._check_text()
        default = ClusterConfig()
        for name in (key.name for key in fields(self) if key.name not in _FOR_LOCAL):
            if self.scheduler == "local" and getattr(self, name) != getattr(default, name):
                raise InputError(f"{name} has no meaning for the local scheduler. Leave it out.")

    def _check_text(self) -> None:
        key = os.environ.get("WANDB_API_KEY")
        for line in [*self.setup, *self.sbatch]:
            if _KEY.search(line) or (key and key in line):
                raise InputError(
                    "the cluster's settings hold a W&B key, which would be written to every job's "
                    "script. Remove it, and run `wandb login` once instead."
                )
        names = ("partition", "account", "qos", "constraint", "gpu_type")
        for name, value in ({name: getattr(self, name) for name in names} | self.flags).items():
            if isinstance(value, str) and re.search(r"[\x00-\x1f\\]", value):
                raise InputError(f"{name} holds a line break or a backslash. Remove it.")
