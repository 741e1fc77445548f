"""`flowdro status`: what has become of each task."""

from collections import Counter
from dataclasses import dataclass

from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.launch.manifest import JobManifest
from flowdro.launch.status import failures, tally, task_statuses, unsubmitted_status
from flowdro.reporting.summary import Summary
from flowdro.runs.folder import RunFolder


@dataclass
class StatusConfig:
    """Show the state of each task of a sweep or a search, and the cause and log of each failure.

    Attributes:
        run: Its folder.
    """

    run: str | None = None


def status(config: StatusConfig, listener: ProgressListener) -> Summary:
    """A line for each task."""
    run = named_run(config.run, "status")
    manifest = JobManifest.find(run.path)
    if manifest is None or not any(entry.job for entry in manifest.tasks.values()):
        states = {run.record["job"]: unsubmitted_status(run)}
    else:
        states = task_statuses(manifest, manifest.scheduler())

    table = [("task", "state", "job", "")]
    for name, status in states.items():
        where = status.detail if status.active else ""
        table.append((name, status.state, status.job or "", where))
    widths = [max(len(row[column]) for row in table) for column in range(4)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    footer = f"Report: {run.path / 'report.html'}" if run.done else ""
    if not run.done and any(status.state in ("failed", "cancelled") for status in states.values()):
        footer = "The command that started this runs what is missing, from its last checkpoint."
    notes = [*_trials(run), *failures(states)]
    return Summary(tally(states), notes=notes, footer=footer, text="\n".join(lines))


def named_run(folder: str | None, command: str) -> RunFolder:
    """The run that `command` was given."""
    if folder is None:
        raise InputError(f"name the folder of a sweep or a search: {command} RUN.")
    return RunFolder.open(folder)


def _trials(run: RunFolder) -> list[str]:
    if run.record["job"] != "pareto":
        return []
    from flowdro.jobs.pareto.trial_store import TrialStore

    counts = Counter(trial.status for trial in TrialStore(run.path).trials())
    ended = counts["ok"] + counts["failed"]
    return [f"Trials: {ended} ended ({counts['failed']} failed), and {counts['pending']} open."]
