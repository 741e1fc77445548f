"""`flowdro status`: what has become of each task."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from flowdro.base.errors import InputError
from flowdro.base.locks import is_locked
from flowdro.base.watching import Watcher
from flowdro.jobs.dispatch.roster import Roster
from flowdro.jobs.dispatch.states import Standing, State, in_queue, standings
from flowdro.runs.folder import RunFolder
from flowdro.runs.summary import Summary


@dataclass
class StatusConfig:
    """Show the state of each task of a sweep or a search, and the cause and log of each failure.

    Attributes:
        run: Its folder.
    """

    run: str | None = None


def status(config: StatusConfig, watcher: Watcher) -> Summary:
    """A line for each task."""
    run = named_run(config.run, "status")
    roster = Roster.find(run.path)
    if roster is None or not any(entry.job for entry in roster.tasks.values()):
        states = {run.record["job"]: _on_its_own(run)}
    else:
        states = standings(roster, scheduler := roster.scheduler())
        if run.record["job"] == "pareto":
            others = {} if run.done else scheduler.queue()
            for job in others.keys() - {standing.job for standing in states.values()}:
                states[f"worker {job}"] = in_queue(job, others[job])

    table = [("task", "state", "job", "")]
    for name, standing in states.items():
        where = standing.detail if standing.active else ""
        table.append((name, standing.state, standing.job or "", where))
    widths = [max(len(row[column]) for row in table) for column in range(4)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    notes = [*_trials(run), *failures(states)]
    return Summary(tally(states), notes=notes, footer=_next(run, states), text="\n".join(lines))


def named_run(folder: str | None, command: str) -> RunFolder:
    """The run that `command` was given."""
    if folder is None:
        raise InputError(f"name the folder of a sweep or a search: {command} RUN.")
    return RunFolder.open(folder)


def tally(states: Mapping[str, Standing]) -> str:
    """How many tasks are in each state."""
    counts = Counter(standing.state for standing in states.values())
    return (
        ", ".join(f"{counts[state]:,} {state}" for state in get_args(State) if counts[state]) + "."
    )


def failures(states: Mapping[str, Standing]) -> list[str]:
    """The cause and the log of each task that failed."""
    return [
        f"{name}: {standing.detail}" + (f" (log: {standing.log})" if standing.log else "")
        for name, standing in states.items()
        if standing.state == "failed"
    ]


def _on_its_own(run: RunFolder) -> Standing:
    if run.done:
        return Standing("done")
    if is_locked(run.path / ".lock"):
        return Standing("running")
    if run.record["status"] == "interrupted":
        return Standing("cancelled")
    return Standing("failed", run.record.get("error") or "its process ended without a result")


def _trials(run: RunFolder) -> list[str]:
    if run.record["job"] != "pareto":
        return []
    from flowdro.jobs.pareto.ledger import Ledger

    counts = Counter(trial.status for trial in Ledger(run.path).trials())
    ended = counts["ok"] + counts["failed"]
    return [f"Trials: {ended} ended ({counts['failed']} failed), and {counts['pending']} open."]


def _next(run: RunFolder, states: Mapping[str, Standing]) -> str:
    if run.done:
        return f"Report: {run.path / 'report.html'}"
    if all(standing.active or standing.state == "done" for standing in states.values()):
        return ""
    return "The command that started this runs what is missing, from its last checkpoint."
