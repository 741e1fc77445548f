"""`flowdro sweep`: check everything, submit what is missing, and perhaps wait."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from flowdro.base.errors import RunError
from flowdro.base.files import digesting_once
from flowdro.base.progress import ProgressListener
from flowdro.jobs.runner import with_notes
from flowdro.jobs.sweep.config import SweepConfig
from flowdro.jobs.sweep.entries import entries_of
from flowdro.jobs.sweep.plan import GridPoint, described, plan
from flowdro.jobs.sweep.submission import Submission, stages
from flowdro.launch.clusters import read_cluster
from flowdro.launch.manifest import JobManifest, manifest_for
from flowdro.launch.status import failures, tally, task_statuses
from flowdro.reporting.summary import Summary, summarise
from flowdro.runs.folder import RunFolder, claim, holds_run
from flowdro.settings.stored import StoredSettings, default_folder, kept_notes
from flowdro.slurm.scheduler import Scheduler

_MOST_FAILURES_SHOWN = 5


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
        return _preview(points, JobManifest(path, cluster).scheduler())

    with ExitStack() as stack:
        with claim(path, "sweep", overwrite=config.overwrite) as run:
            manifest = manifest_for(path, cluster)
            scheduler = stack.enter_context(manifest.scheduler())
            submission = Submission(config, points, run, manifest, scheduler)
            with digesting_once():
                news = submission.make()
        footer, notes = f"Report: {path / 'report.html'}", kept_notes(kept | submission.kept)
        if news is None:
            footer = f"This sweep was done already; --overwrite repeats it. {footer}"
            return with_notes(summarise(run, footer), notes)
        if scheduler.detached and not config.wait:
            return Summary(news, notes=notes, footer=manifest.how_to_follow())
        scheduler.wait(listener)
        if not (run := RunFolder.open(path)).done:
            states = task_statuses(manifest, scheduler)
            lines = [*failures(states)[:_MOST_FAILURES_SHOWN]]
            lines.append("The same command runs only what is missing.")
            if run.record["status"] == "incomplete" and (path / "report.html").exists():
                lines.append(f"The rest is in {path / 'report.html'}.")
            raise RunError("\n  ".join([f"the sweep is not complete: {tally(states)}", *lines]))
        return with_notes(summarise(run, footer), notes)


def _with_stored_jobs(config: SweepConfig, path: Path) -> tuple[SweepConfig, dict[str, Any]]:
    """The config with what the folder's sweep keeps of a changed preset, and those settings."""
    if config.overwrite or not holds_run(path):
        return config, {}
    if (run := RunFolder.open(path)).record["job"] != "sweep":
        return config, {}
    stored = StoredSettings.of(run, SweepConfig)
    if not stored.values:
        return config, {}
    # A sweep may grow, so it is its tasks that decide whether it is another sweep.
    found = stored.reconcile("sweep", config, config.identity())
    return found.applied(config), found.outdated


def _preview(points: Mapping[str, GridPoint], scheduler: Scheduler) -> Summary:
    if not scheduler.detached:
        scheduler.check(())
    width = max(map(len, points))
    lines = [
        f"{name:<{width}}  {p.job} {described(p.swept)}".rstrip() for name, p in points.items()
    ]
    for size, count in Counter(point.size for point in points.values()).items():
        lines += ["", scheduler.describe(size, count).rstrip()]
    shared = len({point.pretraining for point in points.values()} - {None})
    headline = f"This would submit {stages(shared, len(points))}. Nothing was submitted."
    return Summary(headline, text="\n".join(lines))
