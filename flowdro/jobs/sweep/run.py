"""`flowdro sweep`: check everything, submit what is missing, and perhaps wait."""

import shutil
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from flowdro.base.errors import InputError
from flowdro.base.files import digesting_once
from flowdro.base.progress import ProgressListener
from flowdro.base.text import counted
from flowdro.jobs.runner import is_answered, with_notes
from flowdro.jobs.sweep.config import SweepConfig
from flowdro.jobs.sweep.dry_run import dry_run
from flowdro.jobs.sweep.entries import entries_of
from flowdro.jobs.sweep.merge import SUMMARY, merge
from flowdro.jobs.sweep.plan import GridPoint, plan, stages
from flowdro.jobs.sweep.resuming import resume
from flowdro.jobs.tasks import run_pretraining, run_task
from flowdro.launch.clusters import provide, read_cluster
from flowdro.launch.manifest import JobManifest, ManifestEntry
from flowdro.launch.status import TaskStatus
from flowdro.launch.submission import Submission, Task
from flowdro.reporting.summary import Summary, summarise
from flowdro.runs.folder import RunFolder, claim, holds_run
from flowdro.settings.parsing import as_plain
from flowdro.settings.stored import StoredSettings, default_folder, kept_notes

States = Mapping[str, TaskStatus]


def sweep(config: SweepConfig, listener: ProgressListener) -> Summary:
    """Run the sweep, or leave it to the cluster."""
    cluster = read_cluster(config.cluster)
    if config.out is not None:
        path = Path(config.out).expanduser()
    else:
        path = default_folder("sweep", entries_of(config)[0].name, config)
    config, kept = _with_stored_jobs(config, path)
    points = plan(config, cluster)
    if config.dry_run:
        return dry_run(points, JobManifest(path, cluster).scheduler())

    footer = f"Report: {path / 'report.html'}"
    with ExitStack() as stack:
        with claim(path, "sweep", overwrite=config.overwrite) as run, digesting_once():
            submission = stack.enter_context(Submission(path, cluster))
            news, kept_by_tasks = _submit(config, points, run, submission)
        if news is None:
            summary = summarise(
                run, f"This sweep was done already; --overwrite repeats it. {footer}"
            )
        elif submission.scheduler.detached and not config.wait:
            summary = submission.left_running(news)
        else:
            summary = summarise(submission.wait(listener), footer)
    if summary.verdict is not None and not summary.verdict.passed:
        summary = replace(summary, status=3)
    return with_notes(summary, kept_notes(kept | kept_by_tasks))


def _with_stored_jobs(config: SweepConfig, path: Path) -> tuple[SweepConfig, dict[str, Any]]:
    """The config with what the folder's sweep keeps of a changed preset, and those settings."""
    if config.overwrite or not holds_run(path):
        return config, {}
    stored = StoredSettings.of(RunFolder.open(path), SweepConfig)
    if not stored.values:
        return config, {}
    # A sweep may grow, so conflicts do not count here: its tasks decide whether it is another.
    change = stored.reconcile("sweep", config, config.identity())
    return change.applied(config), change.outdated


def _submit(
    config: SweepConfig, planned: Mapping[str, GridPoint], run: RunFolder, submission: Submission
) -> tuple[str | None, dict[str, Any]]:
    """Submit what is neither done nor queued.

    Returns:
        What was submitted, in words, or None if the sweep is done; and the settings that are kept.
    """
    states = defaultdict(lambda: TaskStatus("cancelled"), _states(run, submission))
    resumed = resume(planned, run, states)
    points, entries = resumed.points, submission.manifest.tasks

    def is_missing(point: GridPoint) -> bool:
        if states[point.name].state != "done":
            return not states[point.name].active
        task = RunFolder.open(run.path / "tasks" / point.name)
        if point.name in resumed.extended or not is_answered(point.config, task):
            return True
        # A gate is no part of a task's identity, so it may have changed since.
        verdict = point.config.verdict(task)
        return task.record.get("verdict") != (None if verdict is None else asdict(verdict))

    missing = [point for point in points.values() if is_missing(point)]
    if not missing and run.record.get("tasks", {}).keys() == points.keys():
        if run.whole:
            return None, resumed.kept
        if states[SUMMARY].active:
            return submission.already_queued(), resumed.kept

    submission.scheduler.check(["light", *{point.size for point in missing}])
    provide((point.config for point in missing), submission.cluster)
    group = run.record.get("group") or config.wandb.group
    group = group or f"{run.path.resolve().name}-{uuid.uuid4().hex[:6]}"
    pretrainings, tasks = _tasks(missing, points, states, run.path, group)
    tracking = replace(config.wandb, group=group, name=config.wandb.name or SUMMARY)
    everything = frozenset([*entries, *points, *(task.name for task in pretrainings)]) - {SUMMARY}
    summary = Task(SUMMARY, partial(merge, run.path.resolve(), tracking), "light", after=everything)

    with submission.submitting([*pretrainings, *tasks, summary]):
        for name in resumed.discarded & points.keys():
            shutil.rmtree(run.path / "tasks" / name, ignore_errors=True)
        # `status` lists the tasks in this order, and leaves out failed ones that nothing needs.
        needed = {task.name for task in pretrainings}
        others = [name for name in entries if name not in points and name != SUMMARY]
        first = [n for n in others if n in needed or states[n].active or states[n].state == "done"]
        submission.manifest.tasks = {name: entries[name] for name in [*first, *points, SUMMARY]}
        run.record["origin"] = asdict(config.chosen())
        run.begin(as_plain(replace(config, out=None, overwrite=False)), "queued")
        run.update(tasks={name: point.record for name, point in points.items()}, group=group)
        for point in missing:
            if states[point.name].state == "done":
                RunFolder.open(run.path / "tasks" / point.name).update(status="queued")
    if states[SUMMARY].active and (superseded := states[SUMMARY].job):
        submission.scheduler.cancel([superseded])

    news = f"Submitted {stages(len(pretrainings), len(missing))}."
    if len(missing) < len(points):
        news += f" Done or queued already: {counted(len(points) - len(missing), 'task')}."
    return news, resumed.kept


def _states(run: RunFolder, submission: Submission) -> States:
    """What has become of the earlier submissions. A sweep that is overwritten starts with none."""
    entries = submission.manifest.tasks
    queued = submission.queued() if entries and not run.done else set()
    if queued and not submission.scheduler.detached:
        raise InputError(
            f"another process is running the sweep in {run.path}. Wait for it, or end it with "
            "flowdro cancel."
        )
    if run.record["status"] == "new":
        if queued:
            raise InputError(
                f"{run.path} still has tasks that are queued or running. To replace them, first "
                "end them with flowdro cancel."
            )
        entries.clear()
    for name in run.record.get("tasks", ()):
        entries.setdefault(name, ManifestEntry(f"tasks/{name}"))
    return submission.statuses()


def _tasks(
    missing: Sequence[GridPoint],
    points: Mapping[str, GridPoint],
    states: States,
    folder: Path,
    group: str,
) -> tuple[list[Task], list[Task]]:
    """The pretrainings that the missing points lack, and then the points' own tasks."""
    folder = folder.absolute() / "tasks"
    shared = {point.pretraining: point for point in reversed(missing) if point.pretraining}
    pretrainings = []
    for name, point in shared.items():
        if states[name].state in ("failed", "cancelled"):
            config = point.as_task(folder, name, group)
            call = partial(run_pretraining, point.job, config, point.identity)
            pretrainings.append(Task(name, call, point.size, f"tasks/{name}"))

    names_by_entry = defaultdict[str | None, list[str]](list)
    for point in points.values():
        names_by_entry[point.entry].append(point.name)
    prerequisites = {None: frozenset(shared)} | {
        entry: frozenset(names) for entry, names in names_by_entry.items()
    }
    tasks = []
    for point in missing:
        config = point.as_task(folder, point.name, group)
        source = None if point.source is None else folder / point.source.name
        call = partial(run_task, point.job, config, point.identity, source=source)
        after = prerequisites[None if point.source is None else point.source.entry]
        tasks.append(Task(point.name, call, point.size, f"tasks/{point.name}", after))
    return pretrainings, tasks
