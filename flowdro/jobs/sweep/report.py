"""What a sweep found: for each of its jobs, a table and a figure over seeds, and the caveats."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from flowdro.base.text import counted
from flowdro.jobs.registry import JOBS
from flowdro.jobs.sweep import pooling
from flowdro.jobs.sweep.plan import FinishedTask
from flowdro.reporting.answer import Verdict
from flowdro.reporting.figures.front_bands import bands
from flowdro.reporting.style import Plot, save_all

_MOST_ROWS, _MOST_CURVES, _MOST_MISSING, _MOST_NOTES = 100, 6, 20, 8


def summary_record(
    finished: Sequence[FinishedTask], missing: Mapping[str, str], folder: Path
) -> dict[str, Any]:
    """The sweep's record, with its figures drawn. `missing` says why each other task is so."""
    entries: dict[str, list[FinishedTask]] = {}
    for task in finished:
        entries.setdefault(task.entry, []).append(task)
    notes = [f"{name} is missing ({why})" for name, why in islice(missing.items(), _MOST_MISSING)]
    if any(len(pooling.over_seeds(tasks)) < len(tasks) for tasks in entries.values()):
        notes.append("The tables give means over seeds, ± the standard deviation between seeds.")
    if any(task.run.record["job"] == "pareto" for task in finished):
        notes.append("Hypervolumes use each search's own errors, which are optimistic.")
    tables, figures = {}, dict[str, str]()
    shutil.rmtree(folder / "figures", ignore_errors=True)
    for entry, tasks in entries.items():
        rows, plot, curves = _pooled(entry, tasks)
        tables[entry] = rows[:_MOST_ROWS]
        if len(rows) > _MOST_ROWS or curves > _MOST_CURVES:
            notes.append(f"{entry} has more settings than are shown here. results.csv has all.")
        figures |= save_all([plot], folder / "figures") | _copied_figures(entry, tasks, folder)
        notes += _caveats(entry, tasks)

    example = _example(next(iter(entries.values())))
    headline = (
        f"Only {len(finished):,} of {len(finished) + len(missing):,} tasks have finished. These "
        "results leave out the others, which may be the hardest."
        if missing
        else f"The sweep is complete, with {counted(len(finished), 'task')}. "
        f"From {example.name}: {example.run.record['headline']}"
    )
    records = [task.run.record for task in finished]
    return {
        "headline": headline,
        "verdict": _verdict(finished, len(missing)),
        "rows": [],
        "tables": tables,
        "notes": notes,
        "figures": figures,
        "links": [
            (task.name, f"tasks/{task.name}/report.html", task.run.record["headline"])
            for task in finished
        ],
        "glossary": {term: text for r in records for term, text in r["glossary"].items()}
        | {"seeds": "How many runs a row averages."},
        "device": ", ".join(dict.fromkeys(record["device"] for record in records)),
        "seconds": {},
    }


def _verdict(finished: Sequence[FinishedTask], missing: int) -> dict[str, Any] | None:
    """That of all the tasks' gates together, if any has one."""
    judged = [task for task in finished if task.run.record.get("verdict")]
    failed = [task for task in judged if not task.run.record["verdict"]["passed"]]
    if failed:
        text = (
            f"{len(failed):,} of {counted(len(judged), 'gate')} FAILED. In {failed[0].name}: "
            f"{failed[0].run.record['verdict']['text']}"
        )
        return asdict(Verdict(False, text))
    if judged and not missing:
        return asdict(Verdict(True, f"Passed: {counted(len(judged), 'gate')}, with none failed."))
    return None


def _pooled(entry: str, tasks: list[FinishedTask]) -> tuple[list[dict[str, str]], Plot, int]:
    """The rows and the figure of one entry, and how many curves it could have had."""
    job = JOBS[tasks[0].run.record["job"]]
    draw: Callable[..., Any] = job.draw
    curves: Mapping[str, pd.DataFrame | list[pd.DataFrame]]
    if job.trains:
        kind = "curves"
        rows, curves = pooling.results(tasks, job)
    else:
        kind, draw = "fronts", bands
        rows, curves = pooling.searches(tasks)
    caption = (
        f"{entry}: lines are means over seeds, and any band runs from the least to the greatest. "
        "Any bar is one run's standard error over test samples."
    )
    first = dict(islice(curves.items(), _MOST_CURVES))
    return rows, (f"{kind}-{entry}", caption, partial(draw, first)), len(curves)


def _example(tasks: list[FinishedTask]) -> FinishedTask:
    """The first seed of the last settings: chosen by its place, and never by its results."""
    return list(pooling.over_seeds(tasks).values())[-1][0]


def _copied_figures(entry: str, tasks: list[FinishedTask], folder: Path) -> dict[str, str]:
    """The figures of one task."""
    task, captions = _example(tasks), {}
    for name, caption in task.run.record["figures"].items():
        source = task.run.path / "figures" / f"{name}.png"
        if source.exists():
            shutil.copyfile(source, folder / "figures" / f"task-{entry}-{name}.png")
            captions[f"task-{entry}-{name}"] = f"{task.name}: {caption}"
    return captions


def _caveats(entry: str, tasks: list[FinishedTask]) -> list[str]:
    """The notes that all its tasks make, and how many of them make others."""
    notes = [task.run.record["notes"] for task in tasks]
    common = [note for note in notes[0] if all(note in others for others in notes)]
    caveats = [f"Every run of {entry} notes: {note}" for note in common[:_MOST_NOTES]]
    more = sum(len(own) > len(caveats) for own in notes)
    if more:
        caveats.append(f"See the reports of {counted(more, 'run')} of {entry} for more caveats.")
    return caveats
