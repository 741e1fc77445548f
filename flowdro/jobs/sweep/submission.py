"""Bringing a sweep's folder and its queue up to its plan, with nothing lost or doubled."""

import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from flowdro.base.errors import InputError
from flowdro.base.text import counted
from flowdro.jobs.runner import is_answered
from flowdro.jobs.sweep.config import SweepConfig
from flowdro.jobs.sweep.merge import SUMMARY, merge
from flowdro.jobs.sweep.plan import GridPoint
from flowdro.jobs.tasks import run_pretraining, run_task
from flowdro.launch.clusters import provide
from flowdro.launch.manifest import JobManifest, ManifestEntry
from flowdro.launch.status import TaskStatus, task_statuses
from flowdro.runs.folder import RunFolder
from flowdro.settings.job_config import JobConfig
from flowdro.settings.parsing import as_plain
from flowdro.settings.stored import Reconciliation, StoredSettings
from flowdro.slurm.scheduler import Call, JobSize, Scheduler


@dataclass
class Submission:
    """One submission, made while the sweep's folder is claimed.

    Attributes:
        kept: The settings that its tasks keep, in place of changed defaults or presets.
    """

    config: SweepConfig
    points: dict[str, GridPoint]
    run: RunFolder
    manifest: JobManifest
    scheduler: Scheduler
    kept: dict[str, Any] = field(default_factory=dict)

    def make(self) -> str | None:
        """Submit what is neither done nor queued, and say so. None if the sweep is done."""
        states = defaultdict(lambda: TaskStatus("cancelled"), self._states())
        outdated, extended = self._reconcile(states)
        records = {name: point.record for name, point in self.points.items()}
        missing = [p for p in self.points.values() if p.name in extended or self._lacks(p, states)]
        unchanged = not missing and self.run.record.get("tasks", {}).keys() == records.keys()
        if unchanged and self.run.whole:
            return None
        if unchanged and states[SUMMARY].active:
            self.scheduler.release()
            return "All that is missing is in the queue already. Nothing more was submitted."

        self.scheduler.check(["light", *{point.size for point in missing}])
        provide((point.config for point in missing), self.manifest.cluster)
        group = self.run.record.get("group") or self.config.wandb.group
        group = group or f"{self.run.path.resolve().name}-{uuid.uuid4().hex[:6]}"
        with self.manifest.submitting(self.scheduler):
            shared = self._queue(missing, states, group)
            for name in outdated:
                shutil.rmtree(self.run.path / "tasks" / name, ignore_errors=True)
            self.run.record["origin"] = asdict(self.config.chosen())
            self.run.begin(as_plain(replace(self.config, out=None, overwrite=False)), "queued")
            self.run.update(tasks=records, group=group)
            for name in (p.name for p in missing if states[p.name].state == "done"):
                RunFolder.open(self.run.path / "tasks" / name).update(status="queued")
        if states[SUMMARY].active and (job := states[SUMMARY].job):
            self.scheduler.cancel([job])

        others = len(self.points) - len(missing)
        rest = f" Done or queued already: {counted(others, 'task')}." if others else ""
        return f"Submitted {stages(shared, len(missing))}.{rest}"

    def _states(self) -> dict[str, TaskStatus]:
        """What has become of the earlier submissions."""
        manifest, scheduler = self.manifest, self.scheduler
        for name in self.run.record.get("tasks", ()):
            manifest.tasks.setdefault(name, ManifestEntry(f"tasks/{name}"))
        manifest.tasks.setdefault(SUMMARY, ManifestEntry("."))
        if not (self.run.path / "jobs.json").exists() and self.run.record["status"] == "new":
            return {}
        if not self.run.done:
            queue = scheduler.settle("ending")
            if scheduler.detached:
                # These are what a submission that was killed has left.
                scheduler.cancel(queue.keys() - {entry.job for entry in manifest.tasks.values()})
            elif queue:
                raise InputError(
                    f"another process is running the sweep in {self.run.path}. Wait for it, or "
                    "end it with flowdro cancel."
                )
        states = task_statuses(manifest, scheduler)
        if self.run.record["status"] != "new":
            return states
        if any(status.active for status in states.values()):
            raise InputError(
                f"{self.run.path} still has tasks that are queued or running. To replace them, "
                "first end them with flowdro cancel."
            )
        manifest.tasks = {SUMMARY: ManifestEntry(".")}
        return {}

    def _reconcile(self, states: dict[str, TaskStatus]) -> tuple[list[str], list[str]]:
        """Give each point its task's settings. Return the tasks to replace, and those to extend.

        Only a task that has no work to lose is replaced.
        """
        outdated, extended, kept_by_entry = [], [], dict[str, dict[str, Any]]()
        for name, was in self.run.record.get("tasks", {}).items():
            folder, status = self.run.path / "tasks" / name, states[name]
            started, change = (folder / "run.json").exists(), "this sweep has no such task"
            has_results = (folder / "results.csv").exists()
            replaceable = not status.active and (
                not started or (status.state == "failed" and not has_results)
            )
            if point := self.points.get(name):
                stored = StoredSettings(was)
                if started and not status.active:
                    stored = StoredSettings.of(RunFolder.open(folder), type(point.config))
                found = stored.reconcile(point.job, point.config, point.identity)
                if found.extended and (status.active or replaceable):
                    found.conflicts["lists"] = f"it is under way with another {found.extended[0]}"
                if not (change := found.conflict):
                    kept_by_entry.setdefault(point.entry, {}).update(found.outdated)
                    extended += [name] if found.extended else []
                    self._keep(point, found.outdated)
                    continue
            if not replaceable:
                raise InputError(
                    f"{self.run.path} holds another sweep, with the task {name}: {change}. "
                    "Choose another --out, or pass --overwrite to replace it."
                )
            del self.manifest.tasks[name]
            outdated += [name] if point else []
        # New tasks follow the others of their entry, lest one table mix two sets of defaults.
        for point in [p for name, p in self.points.items() if name not in self.manifest.tasks]:
            kept, given = kept_by_entry.get(point.entry, {}), point.config.chosen().given
            self._keep(point, {key: kept[key] for key in kept if key not in given})
        return outdated, extended

    def _keep(self, point: GridPoint, kept: dict[str, Any]) -> None:
        if kept:
            config = Reconciliation(kept).applied(point.config)
            self.points[point.name] = replace(point, config=config, identity=config.identity())
            self.kept |= kept

    def _queue(self, missing: list[GridPoint], states: dict[str, TaskStatus], group: str) -> int:
        """Submit the three stages, and return how many tasks the first has."""
        tasks = self.manifest.tasks
        shared = {point.pretraining: point for point in reversed(missing) if point.pretraining}
        for name in tasks.keys() - {*self.points, *shared, SUMMARY}:
            if states[name].state in ("failed", "cancelled"):
                del tasks[name]
        first = {
            name: partial(run_pretraining, p.job, self._settings(p, name, group), p.identity)
            for name, p in shared.items()
            if states[name].state in ("failed", "cancelled")
        }
        after = _queued(states, shared)
        after += self._send(first, shared[next(iter(first))].size, ()) if first else []

        everything = _queued(states, states.keys() - {SUMMARY}) + after
        for size in dict.fromkeys(point.size for point in missing):
            calls = {
                p.name: partial(run_task, p.job, self._settings(p, p.name, group), p.identity)
                for p in missing
                if p.size == size
            }
            everything += (ids := self._send(calls, size, after))
            # Each array has a limit of its own.
            after = after + ids if self.manifest.cluster.parallelism else after
        tracking = replace(self.config.wandb, group=group, name=self.config.wandb.name or SUMMARY)
        summary = partial(merge, self.run.path.resolve(), tracking)
        (job,) = self.scheduler.submit([summary], "light", everything)
        tasks[SUMMARY] = ManifestEntry(".", job)
        order = [name for name in tasks if name != SUMMARY and name not in self.points]
        self.manifest.tasks = {name: tasks[name] for name in [*order, *self.points, SUMMARY]}
        return len(first)

    def _send(self, calls: Mapping[str, Call], size: JobSize, after: Sequence[str]) -> list[str]:
        ids = self.scheduler.submit(list(calls.values()), size, after)
        for name, job in zip(calls, ids, strict=True):
            self.manifest.tasks[name] = ManifestEntry(f"tasks/{name}", job)
        return ids

    def _settings(self, point: GridPoint, name: str, group: str) -> JobConfig:
        """The point's config for the task `name`: its own, or its pretraining."""
        tracking = point.config.wandb
        if tracking.project is not None:
            swept = {key.replace(".", "_"): value for key, value in point.swept.items()}
            facts = {"sweep_job": point.entry, "swept": swept} if name == point.name else {}
            extra, group = tracking.extra | facts, tracking.group or group
            tracking = replace(tracking, group=group, name=name, extra=extra)
        out = self.run.path.absolute() / "tasks" / name
        return replace(point.config, out=str(out), wandb=tracking)

    def _lacks(self, point: GridPoint, states: dict[str, TaskStatus]) -> bool:
        if states[point.name].state != "done":
            return not states[point.name].active
        return not is_answered(point.config, RunFolder.open(self.run.path / "tasks" / point.name))


def stages(pretrainings: int, tasks: int) -> str:
    """The jobs of a submission, in words."""
    first = f"{counted(pretrainings, 'pretraining job')}, " if pretrainings else ""
    return f"{first}{counted(tasks, 'task')} and a summary"


def _queued(states: dict[str, TaskStatus], names: Iterable[str]) -> list[str]:
    """The jobs of those tasks that are in the queue."""
    return [job for name in names if states[name].active and (job := states[name].job)]
