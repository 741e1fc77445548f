"""A sweep's plan against what its folder holds: which tasks stay, grow or are replaced."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from flowdro.base.errors import InputError
from flowdro.base.files import short_hash
from flowdro.jobs.experiment.config import ExperimentConfig
from flowdro.jobs.sweep.entries import inherited_keys
from flowdro.jobs.sweep.plan import GridPoint
from flowdro.launch.status import TaskStatus
from flowdro.runs.folder import RunFolder, holds_run
from flowdro.settings.stored import Reconciliation, StoredSettings


@dataclass
class Resumption:
    """How a sweep goes on.

    Attributes:
        points: The planned points, with the settings that their tasks keep.
        kept: Those settings, which stand in for changed defaults or presets.
        extended: The tasks to which the plan adds values, such as another method.
        discarded: The tasks that the plan changes or lacks. None has any work to lose.
    """

    points: dict[str, GridPoint]
    kept: dict[str, Any] = field(default_factory=dict)
    extended: set[str] = field(default_factory=set)
    discarded: set[str] = field(default_factory=set)


def resume(
    points: Mapping[str, GridPoint], sweep: RunFolder, states: Mapping[str, TaskStatus]
) -> Resumption:
    """Match the plan with the folder's tasks, or refuse it as another sweep."""
    result, records = Resumption(dict(points)), sweep.record.get("tasks", {})
    kept_by_entry = defaultdict[str, dict[str, Any]](dict)
    models: dict[str, Any] = {}
    for name, record in records.items():
        folder, status = sweep.path / "tasks" / name, states[name]
        has_work = status.active or (
            holds_run(folder) and (status.state != "failed" or (folder / "results.csv").exists())
        )
        conflict = "this sweep has no such task"
        if name in points:
            point, stored = points[name], StoredSettings(record)
            if holds_run(folder) and not status.active:
                stored = StoredSettings.of(RunFolder.open(folder), type(point.config))
            change = stored.reconcile(point.job, point.config, point.identity)
            conflict = change.conflict
            if change.extended and (status.active or not has_work):
                conflict = f"it is under way with another {change.extended[0]}"
            if record.get("inputs", {}) != point.inputs:
                conflict = f"it takes {record.get('inputs')} there and {point.inputs} here"
            if not conflict and holds_run(folder) and not status.active:
                conflict = _model_conflict(point, RunFolder.open(folder), models)
            if not conflict:
                kept_by_entry[point.entry] |= change.outdated
                result.points[name] = _keeping(point, change.outdated)
                result.kept |= change.outdated
                if change.extended:
                    result.extended.add(name)
                continue
        if has_work:
            raise InputError(
                f"{sweep.path} holds another sweep, with the task {name}: {conflict}. "
                "Choose another --out, or pass --overwrite to replace it."
            )
        result.discarded.add(name)

    # New tasks follow the others of their entry, lest one table mix two sets of defaults.
    for name, point in points.items():
        if name not in records or name in result.discarded:
            kept, given = kept_by_entry[point.entry], point.config.chosen().given
            result.points[name] = _keeping(point, {k: kept[k] for k in kept if k not in given})
    return result


def _model_conflict(point: GridPoint, task: RunFolder, models: dict[str, Any]) -> str:
    """Whether the user's code, unchanged, now loads another model. `models` saves loading twice."""
    config = point.config
    if not isinstance(config, ExperimentConfig) or "model" not in task.record or point.inputs:
        return ""
    from flowdro.jobs.experiment.same_model import has_model, loaded_model

    deciding = [*sorted(inherited_keys(point.job, point.job)), "evaluation.samples"]
    key = short_hash([point.job, *map(point.identity.get, deciding)])
    if key not in models:
        on_cpu = replace(config.trainer, accelerator="cpu")
        models[key] = loaded_model(point.job, replace(config, trainer=on_cpu))
    return "" if has_model(task, models[key]) else f"{config.model} loads another model now"


def _keeping(point: GridPoint, values: dict[str, Any]) -> GridPoint:
    if not values:
        return point
    config = Reconciliation(values).applied(point.config)
    identity = {key: value for key, value in config.identity().items() if key in point.identity}
    return replace(point, config=config, identity=identity)
