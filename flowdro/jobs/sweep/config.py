"""The settings of a sweep."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from flowdro.settings.job_config import RunConfig


@dataclass
class SweepConfig(RunConfig):
    """Run a grid of jobs, here or on SLURM, and merge their results.

    Attributes:
        jobs: A list, each with `job` (the command) and any of `config` (its preset or file),
            `set` (keys and their values), `grid` (keys and lists of values), `paired` (lists whose
            values go together), `after` (an earlier job, whose files it may take) and `name`.
        set: More keys and values, for each job that has the key, as in "{objective: error}".
        grid: More keys and lists of values, likewise, as in "{seed: [0, 1, 2]}".
        cluster: local, slurm, slurm-gpu or a cluster's YAML file.
        wait: Stay until a sweep on SLURM has ended. A local one always does.
        dry_run: Try each task up to its first training step, print the tasks and the sbatch
            script, and submit nothing.
        seed: One seed for every task, in place of any grid of seeds.
        data_dir: Where built-in data sets are kept. By default $FLOWDRO_DATA, else under the
            cluster's scratch folder, else ~/.cache.
    """

    INCIDENTAL: ClassVar = (*RunConfig.INCIDENTAL, "cluster", "wait", "dry_run")

    jobs: list[dict[str, Any]] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    cluster: str = "local"
    wait: bool = False
    dry_run: bool = False
    seed: int | None = None
