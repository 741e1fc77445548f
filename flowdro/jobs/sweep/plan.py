"""Every point of a sweep as a checked config, under a name that it always gets."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.base.files import digesting_once, short_hash
from flowdro.base.text import counted
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.registry import JOBS
from flowdro.jobs.sweep.config import SweepConfig
from flowdro.jobs.sweep.entries import SweepEntry, entries_of, inherited_keys
from flowdro.launch.clusters import placed
from flowdro.runs.folder import MEMBERS, RunFolder
from flowdro.settings.job_config import JobConfig
from flowdro.settings.parsing import as_flag, build_config, replaced, values_of
from flowdro.slurm.config import ClusterConfig
from flowdro.slurm.scheduler import JobSize

_LONGEST_NAME = 100


@dataclass(frozen=True)
class GridPoint:
    """One task.

    Attributes:
        entry: The name of its entry among the sweep's jobs.
        swept: Its value of each key of that entry's grid.
        config: Its settings, but for its `inputs`.
        source: The point of an earlier entry that it follows.
        inputs: By key, the files that it takes from that task, as TASK/FILE.
    """

    name: str
    entry: str
    job: str
    swept: dict[str, Any]
    config: JobConfig
    identity: dict[str, Any]
    size: JobSize
    source: "GridPoint | None" = None
    inputs: dict[str, str] = field(default_factory=dict)

    @property
    def record(self) -> dict[str, Any]:
        """What the sweep's folder keeps of it."""
        kept = {"entry": self.entry, "job": self.job, "swept": self.swept, "inputs": self.inputs}
        return kept | {"identity": self.identity, "origin": asdict(self.config.chosen())}

    def as_task(self, folder: Path, name: str, group: str) -> JobConfig:
        """Its config for the task `name` in `folder`, which is its own or its pretraining."""
        tracking, origin = self.config.wandb, self.config.chosen()
        if tracking.project is not None:
            swept = {key.replace(".", "_"): value for key, value in self.swept.items()}
            facts = {"sweep_job": self.entry, "swept": swept} if name == self.name else {}
            extra = tracking.extra | facts
            tracking = replace(tracking, group=tracking.group or group, name=name, extra=extra)
        origin = replace(origin, given=sorted({*origin.given, *self.inputs}))
        config = replace(self.config, out=str(folder / name), wandb=tracking, origin=origin)
        return replaced(config, {key: str(folder / file) for key, file in self.inputs.items()})

    @cached_property
    def pretraining(self) -> str | None:
        """The name of the task that trains what it shares with others, if anything."""
        shared = self.config.pretraining() if self.source is None else None
        return f"pretrain-{short_hash(shared)}" if shared else None


@dataclass(frozen=True)
class FinishedTask:
    """A task that has its results."""

    name: str
    entry: str
    swept: dict[str, Any]
    run: RunFolder


def plan(config: SweepConfig, cluster: ClusterConfig) -> dict[str, GridPoint]:
    """The points by name, in the order of the grids."""
    points: dict[str, GridPoint] = {}
    with digesting_once():
        for entry in entries_of(config):
            sources: list[GridPoint | None] = [None]
            if entry.after is not None:
                sources = [point for point in points.values() if point.entry == entry.after]
            for source, given in product(sources, entry.combinations()):
                point = _checked_point(entry, given, source, cluster)
                if point.name in points:
                    raise InputError(f"the task {point.name} comes up twice. List each value once.")
                points[point.name] = point
    return points


def described(swept: dict[str, Any]) -> str:
    """Swept keys and their values, as people read them."""
    return " ".join(f"{key}={shown(value)}" for key, value in swept.items())


def shown(value: Any) -> str:
    """A swept value as text, the same for 1 and 1.0."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else as_flag(value)


def stages(pretrainings: int, tasks: int) -> str:
    """The jobs of a submission, in words."""
    first = f"{counted(pretrainings, 'pretraining job')}, " if pretrainings else ""
    return f"{first}{counted(tasks, 'task')} and a summary"


def _checked_point(
    entry: SweepEntry, given: dict[str, Any], source: GridPoint | None, cluster: ClusterConfig
) -> GridPoint:
    try:
        return _point(entry, given, source, cluster)
    except InputError as error:
        where = f"{entry.name} {described(given)}".strip()
        raise InputError(f"in {where}: {error}") from error


def _point(
    entry: SweepEntry, given: dict[str, Any], source: GridPoint | None, cluster: ClusterConfig
) -> GridPoint:
    job, values = JOBS[entry.job], entry.fixed | given
    inputs = {} if source is None else _inputs(values, source)
    own = {key: value for key, value in values.items() if key not in inputs}
    swept, inherited = {}, {}
    if source is not None:
        keys = inherited_keys(entry.job, source.job) - own.keys()
        inherited = {key: value for key, value in values_of(source.config).items() if key in keys}
        inputs = {key: file for key, file in source.inputs.items() if key in keys} | inputs
        for key, value in source.swept.items():
            swept[key if key in keys and key not in values else f"{source.entry}.{key}"] = value
    config = build_config(job.config_class, entry.base, inherited | own, entry.preset)
    config.check()
    if isinstance(config, ParetoConfig) and config.workers > 1:
        raise InputError("a search in a sweep runs one trial at a time. Leave out workers.")
    for key, value in given.items():
        swept[key] = value if key in inputs else _typed(attrgetter(key)(config))
    # An input does not exist yet, so it counts by its name.
    identity = {key: value for key, value in config.identity().items() if key not in inputs}
    size: JobSize = "distributed" if job.trains and cluster.processes > 1 else "single"
    name, config = _name(entry.name, swept), placed(config, cluster)
    return GridPoint(name, entry.name, entry.job, swept, config, identity, size, source, inputs)


def _inputs(values: dict[str, Any], source: GridPoint) -> dict[str, str]:
    """The files of the source's run that values such as `$defend/weights/pgd.safetensors` name."""
    prefix, inputs = f"${source.entry}/", {}
    for key, value in values.items():
        if isinstance(value, str) and value.startswith(prefix):
            file = value.removeprefix(prefix)
            check_choice("member of a run folder", file.partition("/")[0], MEMBERS)
            inputs[key] = f"{source.name}/{file}"
    return inputs


def _typed(value: Any) -> Any:
    """A config's value as JSON, where a list of one, such as a radius, is that one."""
    value = json.loads(json.dumps(value))
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _name(entry: str, swept: dict[str, Any]) -> str:
    # Sorted, so that reordering a grid's keys leaves its finished tasks in place.
    name = "_".join([entry, *(f"{key}={shown(swept[key])}" for key in sorted(swept))])
    plain = re.sub(r"[^a-zA-Z0-9_.=+-]+", "-", name)[:_LONGEST_NAME]
    # Some file systems do not tell Age from age.
    exact = plain == name and name[len(entry) :] == name[len(entry) :].lower()
    return name if exact else f"{plain}-{short_hash(name)}"
