"""`flowdro report`: a run's report again, or one page that compares several runs."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flowdro.base.errors import InputError
from flowdro.base.files import make_writable, write_text
from flowdro.base.progress import ProgressListener
from flowdro.jobs.registry import JOBS, Job
from flowdro.reporting.page import page_html, write_report
from flowdro.reporting.summary import Summary, summarise
from flowdro.runs.folder import RunFolder

if TYPE_CHECKING:
    from flowdro.reporting.style import Plot

_READ = ("results.csv", "influence.csv", "radius_curve.csv", "config.yaml", "figures/*.png")


@dataclass
class ReportConfig:
    """Show a finished run and write its report again, or compare several runs on one page.

    Attributes:
        runs: The run folders.
        out: The page to write. By default, the run's own report.html, or comparison.html.
    """

    runs: list[str] = field(default_factory=list)
    out: str | None = None


def report(config: ReportConfig, listener: ProgressListener) -> Summary:
    if not config.runs:
        raise InputError("name one or more run folders: report RUN [RUN ...].")
    runs = {name: RunFolder.finished(name, *_READ) for name in config.runs}
    first = next(iter(runs.values()))
    default = first.path / "report.html" if len(runs) == 1 else "comparison.html"
    out = Path(config.out or default).expanduser()
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"out is {out}; name a file that ends in .html.")
    try:
        make_writable(out.parent, "Choose another --out.")
    except InputError:
        if config.out or len(runs) > 1:
            raise
        footer = "The run's folder is read-only, so no page was written. Name one with --out."
        return summarise(first, footer)
    if len(runs) > 1:
        return _compare(runs, out)
    write_report(first, out)
    return summarise(first, f"Report: {out}")


def _compare(runs: dict[str, RunFolder], out: Path) -> Summary:
    from flowdro.reporting.comparison import compare_models
    from flowdro.reporting.style import render

    job, *others = sorted({run.record["job"] for run in runs.values()})
    if others:
        raise InputError(f"runs of {job} and of {others[0]} do not compare. Report them apart.")
    if job not in JOBS:
        raise InputError(f"runs of {job} do not compare. Name the folders of their tasks instead.")
    if all("answer" in run.record for run in runs.values()):
        summary, plots = compare_models(runs)
    else:
        summary, plots = _side_by_side(runs, JOBS[job])
    pictures = [(render(draw)[0], caption) for _, caption, draw in plots]
    write_text(out, page_html("flowdro report", summary, pictures, glossary={}))
    return replace(summary, footer=f"Report: {out}")


def _side_by_side(runs: dict[str, RunFolder], job: Job) -> tuple[Summary, list["Plot"]]:
    """Every row of every run."""
    import pandas as pd

    rows = [{"run": name, **row} for name, run in runs.items() for row in summarise(run).rows]
    columns = {column: "" for row in rows for column in row}
    notes = [f"{name}: {run.record['headline']}" for name, run in runs.items()]
    headline = f"{len(runs)} runs of {job.name}, side by side."
    tables = {name: pd.read_csv(run.path / "results.csv") for name, run in runs.items()}
    plot = ("runs", job.caption, partial(job.draw, tables))
    return Summary(headline, [columns | row for row in rows], notes), [plot]
