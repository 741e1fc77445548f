"""The entries of a sweep's `jobs`, with the sweep's own keys laid over each."""

import math
import re
from dataclasses import dataclass
from typing import Any

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.jobs.registry import JOBS
from flowdro.jobs.sweep.config import SweepConfig
from flowdro.settings.parsing import changed, flattened, is_preset, keys_of
from flowdro.settings.stored import read_settings

MOST_TASKS = 10_000

_KEYS = ("job", "config", "set", "grid", "name")
_THE_SWEEPS_OWN = ("out", "overwrite", "cluster", "workers", "wait", "wandb.name")


@dataclass(frozen=True)
class SweepEntry:
    """A job, with a `base` config, `fixed` values over that, and a `grid`, by dotted keys."""

    name: str
    job: str
    preset: str | None
    base: dict[str, Any]
    fixed: dict[str, Any]
    grid: dict[str, list[Any]]


def entries_of(config: SweepConfig) -> list[SweepEntry]:
    """The entries, checked as far as they can be without building each point."""
    if not config.jobs:
        raise InputError("the sweep has no jobs. List them under `jobs`, or name a preset.")
    entries = [_entry(given, config) for given in config.jobs]
    known = {key: hint for e in entries for key, hint in keys_of(JOBS[e.job].config_class).items()}
    for key in flattened(config.set, known) | flattened(config.grid, known):
        check_choice("key", key, known)
    names = [entry.name.lower() for entry in entries]
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"two of the jobs are called {name!r}. Give each its own `name`.")
    if (count := sum(math.prod(map(len, e.grid.values())) for e in entries)) > MOST_TASKS:
        raise InputError(
            f"the sweep has {count:,} tasks, and the limit is {MOST_TASKS:,}. Thin out its grid."
        )
    return entries


def _entry(given: dict[str, Any], sweep: SweepConfig) -> SweepEntry:
    for key in given:
        if key not in _KEYS:
            raise InputError(
                f"a job has the key {key!r}, and may have only {', '.join(_KEYS)}. "
                "Its own settings go under `set`."
            )
    if "job" not in given:
        raise InputError(f"say what each job is, as in `job: attack`: {', '.join(JOBS)}.")
    check_choice("job", job := str(given["job"]), JOBS)
    name, keys = str(given.get("name") or job), keys_of(JOBS[job].config_class)
    if not re.fullmatch(r"\w[\w.+-]{0,39}", name, re.ASCII) or name == "summary":
        raise InputError(
            f"a job is called {name!r}, which cannot name its folders. Use up to 40 of a to z, "
            "digits, dots and hyphens, and not 'summary'."
        )

    fixed, grid = (flattened(_mapping(given, part, name), keys) for part in ("set", "grid"))
    for key in fixed.keys() & grid.keys():
        raise InputError(f"{name} has {key} under both `set` and `grid`. Keep one.")
    shared = {k: v for k, v in changed(sweep).items() if k.startswith(("wandb.", "seed", "data_"))}
    more_fixed = {k: v for k, v in (flattened(sweep.set, keys) | shared).items() if k in keys}
    more_fixed.pop("wandb.name", None)
    more_grid = {key: values for key, values in flattened(sweep.grid, keys).items() if key in keys}
    for key in more_fixed.keys() & more_grid.keys():
        raise InputError(f"the sweep both sets {key} and has a grid over it. Keep one.")
    grid = {key: values for key, values in grid.items() if key not in more_fixed} | more_grid
    fixed = {key: value for key, value in (fixed | more_fixed).items() if key not in grid}

    for key in fixed | grid:
        check_choice(f"key of {job}", key, keys)
        if key in _THE_SWEEPS_OWN:
            raise InputError(f"a sweep decides the {key} of its tasks. Leave it out of {name}.")
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"the grid of {name} needs a list of one or more values for {key}.")
    source = given.get("config", None if "data" in fixed | grid else JOBS[job].preset)
    if isinstance(source, dict | None):
        base = source or {}
    else:
        base = read_settings(job, JOBS[job].config_class, str(source))
    return SweepEntry(name, job, source if is_preset(source) else None, base, fixed, grid)


def _mapping(given: dict[str, Any], part: str, name: str) -> dict[str, Any]:
    found = given.get(part, {})
    if part == "grid" and part in given and not found:
        raise InputError(
            f"the grid of {name} is empty. Give it a key, or leave it out for one run."
        )
    if not isinstance(found, dict | None):
        raise InputError(f"the `{part}` of {name} must hold keys and values, as in 'radius: ...'.")
    return found or {}
