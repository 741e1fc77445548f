"""The entries of a sweep's `jobs`, with the sweep's own keys laid over each."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.jobs.experiment.config import ExperimentConfig
from flowdro.jobs.registry import JOBS
from flowdro.jobs.sweep.config import SweepConfig
from flowdro.settings.job_config import JobConfig, RunConfig
from flowdro.settings.parsing import changed, flattened, is_preset, keys_of
from flowdro.settings.stored import read_settings

MOST_TASKS = 10_000

_PARTS = ("set", "grid", "paired")
_KEYS = ("job", "config", *_PARTS, "after", "name")
_THE_SWEEPS_OWN = ("out", "overwrite", "cluster", "workers", "wait", "wandb.name")


@dataclass(frozen=True)
class SweepEntry:
    """A job, with a `base` config, `fixed` values over that, and a `grid`, by dotted keys.

    Attributes:
        paired: The keys of the grid whose values go together, first with first, and so on.
        after: An earlier entry, for each task of which this one's grid is run.
    """

    name: str
    job: str
    preset: str | None
    base: dict[str, Any]
    fixed: dict[str, Any]
    grid: dict[str, list[Any]]
    paired: list[str]
    after: str | None

    @property
    def count(self) -> int:
        """How many `combinations` there are."""
        return math.prod(map(len, self._axes()))

    def combinations(self) -> Iterator[dict[str, Any]]:
        """Each point of the grid, as a value for each of its keys."""
        for parts in product(*self._axes()):
            yield {key: value for part in parts for key, value in part.items()}

    def _axes(self) -> list[list[dict[str, Any]]]:
        groups = [[key] for key in self.grid if key not in self.paired]
        if self.paired:
            groups.insert(0, self.paired)
        return [
            [{key: self.grid[key][i] for key in keys} for i in range(len(self.grid[keys[0]]))]
            for keys in groups
        ]


def entries_of(config: SweepConfig) -> list[SweepEntry]:
    """The entries, checked as far as they can be without building each point."""
    if not config.jobs:
        raise InputError("the sweep has no jobs. List them under `jobs`, or name a preset.")
    entries: dict[str, SweepEntry] = {}
    counts: dict[str | None, int] = {}
    for given in config.jobs:
        entry = _entry(given, config, entries)
        if entry.name.lower() in map(str.lower, entries):
            raise InputError(
                f"two of the jobs are called {entry.name!r}. Give each its own `name`."
            )
        entries[entry.name] = entry
        counts[entry.name] = entry.count * counts.get(entry.after, 1)

    known: dict[str, Any] = {}
    for entry in entries.values():
        known |= keys_of(JOBS[entry.job].config_class)
    for key in flattened(config.set, known) | flattened(config.grid, known):
        check_choice("key", key, known)
    count = sum(counts.values())
    if count > MOST_TASKS:
        raise InputError(
            f"the sweep has {count:,} tasks, and the limit is {MOST_TASKS:,}. Thin out its grid."
        )
    return list(entries.values())


@functools.cache
def inherited_keys(job: str, earlier_job: str) -> frozenset[str]:
    """What a job takes from the one that it follows: the data, its split and the model.

    With a split of its own, it would test the earlier job's model on rows that it was trained on.
    """
    kind = ExperimentConfig if JOBS[job].trains and JOBS[earlier_job].trains else JobConfig
    keys = keys_of(kind).keys() - keys_of(RunConfig).keys()
    return frozenset(key for key in keys if not key.startswith("trainer"))


def _entry(given: dict[str, Any], sweep: SweepConfig, earlier: dict[str, SweepEntry]) -> SweepEntry:
    job, name = _job_and_name(given)
    kind, after = JOBS[job].config_class, given.get("after")
    keys = keys_of(kind)
    fixed, grid, paired = (flattened(_part(given, part, name), keys) for part in _PARTS)
    for key, count in Counter([*fixed, *grid, *paired]).items():
        if count > 1:
            raise InputError(f"{name} has {key} under two of `set`, `grid` and `paired`. Keep one.")

    shared_fixed, shared_grid = _shared(sweep, keys)
    if after is not None:
        check_choice("earlier job", after, earlier)
        # These reach it through the earlier job.
        for key in inherited_keys(job, earlier[after].job):
            shared_fixed.pop(key, None)
            shared_grid.pop(key, None)
    for key in paired.keys() & {*shared_fixed, *shared_grid}:
        raise InputError(f"{name} pairs {key} with other keys, so the sweep cannot set it too.")
    grid = {key: values for key, values in (grid | paired).items() if key not in shared_fixed}
    grid |= shared_grid
    fixed = {key: value for key, value in (fixed | shared_fixed).items() if key not in grid}
    _check_values(name, job, fixed, grid, list(paired))

    has_data = after is not None or "data" in fixed | grid
    source = given.get("config", None if has_data else JOBS[job].preset)
    if isinstance(source, dict | None):
        base = source or {}
    else:
        base = read_settings(job, kind, str(source))
    preset = source if is_preset(source) else None
    return SweepEntry(name, job, preset, base, fixed, grid, list(paired), after)


def _job_and_name(given: dict[str, Any]) -> tuple[str, str]:
    for key in given:
        if key not in _KEYS:
            raise InputError(
                f"a job has the key {key!r}, and may have only {', '.join(_KEYS)}. "
                "Its own settings go under `set`."
            )
    if "job" not in given:
        raise InputError(f"say what each job is, as in `job: attack`: {', '.join(JOBS)}.")
    check_choice("job", given["job"], JOBS)
    name = str(given.get("name") or given["job"])
    if not re.fullmatch(r"\w[\w.+-]{0,39}", name, re.ASCII) or name == "summary":
        raise InputError(
            f"a job is called {name!r}, which cannot name its folders. Use up to 40 of a to z, "
            "digits, dots and hyphens, and not 'summary'."
        )
    return given["job"], name


def _part(given: dict[str, Any], part: str, name: str) -> dict[str, Any]:
    values = given.get(part, {})
    if part != "set" and part in given and not values:
        raise InputError(f"the `{part}` of {name} is empty. Give it a key, or leave it out.")
    if not isinstance(values, dict | None):
        raise InputError(f"the `{part}` of {name} must hold keys and values, as in 'radius: ...'.")
    return values or {}


def _shared(sweep: SweepConfig, keys: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The sweep's own values and grid, for a job that has these keys."""
    own = {k: v for k, v in changed(sweep).items() if k.startswith(("wandb.", "seed", "data_dir"))}
    fixed = {key: value for key, value in (flattened(sweep.set, keys) | own).items() if key in keys}
    fixed.pop("wandb.name", None)
    grid = {key: values for key, values in flattened(sweep.grid, keys).items() if key in keys}
    for key in fixed.keys() & grid.keys():
        raise InputError(f"the sweep both sets {key} and has a grid over it. Keep one.")
    return fixed, grid


def _check_values(
    name: str, job: str, fixed: dict[str, Any], grid: dict[str, Any], paired: list[str]
) -> None:
    for key in fixed | grid:
        check_choice(f"key of {job}", key, keys_of(JOBS[job].config_class))
        if key in _THE_SWEEPS_OWN:
            raise InputError(f"a sweep decides the {key} of its tasks. Leave it out of {name}.")
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"the grid of {name} needs a list of one or more values for {key}.")
    if len({len(grid[key]) for key in paired}) > 1:
        lengths = ", ".join(f"{len(grid[key])} for {key}" for key in paired)
        raise InputError(f"the paired lists of {name} must be equally long, and have {lengths}.")
