"""A sweep's last job: one table, one report and one W&B run for all its tasks."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from flowdro.base.errors import InputError, RunError
from flowdro.base.files import write_text
from flowdro.base.text import as_text
from flowdro.jobs.sweep.plan import FinishedTask, shown
from flowdro.launch.manifest import JobManifest
from flowdro.launch.status import task_statuses
from flowdro.runs.folder import RunFolder, claim
from flowdro.runs.tracking import Tracker, WandbConfig

SUMMARY = "summary"


def merge(folder: Path, tracking: WandbConfig) -> None:
    """Merge the tasks that have finished, and name those that have not."""
    from flowdro.jobs.sweep.report import summary_record
    from flowdro.reporting.page import write_report

    with claim(folder, "sweep", overwrite=False, wait=True) as run:
        finished, missing = [], []
        for name, task in run.record["tasks"].items():
            try:
                result = RunFolder.finished(folder / "tasks" / name)
                finished.append(FinishedTask(name, task["entry"], task["swept"], result))
            except InputError:
                missing.append(name)
        if not finished:
            raise RunError("no task has finished, so there is nothing to merge.")
        _write_table(folder / "results.csv", finished)
        run.update(**summary_record(finished, _reasons(folder, missing), folder))
        write_report(run)
        settings = yaml.safe_load((folder / "config.yaml").read_bytes())
        with Tracker(tracking, run, settings) as tracker:
            tracker.publish({"tasks/done": len(finished), "tasks/missing": len(missing)})
            tracker.log(lambda wandb: _galleries(wandb, run))
        run.update(status="incomplete" if missing else "done")
        print(run.record["headline"])


def _write_table(path: Path, finished: list[FinishedTask]) -> None:
    """Every task's rows, cell for cell, after its name and its swept keys."""
    import pandas as pd

    swept = [f"config.{key}" for task in finished for key in task.swept]
    tables = []
    for task in finished:
        values = {f"config.{key}": as_text(shown(value)) for key, value in task.swept.items()}
        own = pd.read_csv(task.run.path / "results.csv", dtype=str, keep_default_na=False)
        tables.append(own.assign(task=task.name, job=task.entry, **values))
    table = pd.concat(tables)
    columns = [*dict.fromkeys(["task", "job", *swept, *table])]
    write_text(path, table[columns].to_csv(index=False, lineterminator="\n"))


def _reasons(folder: Path, missing: list[str]) -> dict[str, str]:
    reasons = dict.fromkeys(missing, "it has not finished")
    # The report is worth more than its reasons, for which a node may not be able to ask.
    with suppress(InputError, RunError):
        if missing and (manifest := JobManifest.find(folder)):
            for name, status in task_statuses(manifest, manifest.scheduler()).items():
                if name in reasons:
                    reasons[name] = f"{status.state}: {status.detail}".removesuffix(": ")
    return reasons


def _galleries(wandb: Any, run: RunFolder) -> dict[str, Any]:
    """Each job's figure over its tasks, under the names that the dashboard shows."""
    galleries: dict[str, list[Any]] = {}
    for name, caption in run.record["figures"].items():
        kind = name.partition("-")[0]
        if kind in ("curves", "fronts"):
            picture = wandb.Image(str(run.path / "figures" / f"{name}.png"), caption=caption)
            galleries.setdefault(f"sweep/{kind}", []).append(picture)
    return galleries
