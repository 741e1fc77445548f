"""The stages of a job that trains. Its `work` module supplies them:

- `prepare(config, workshop)` gives its subject: the data, and whatever is pretrained and cached.
- `train(config, subject, workshop)` fits, and writes nothing itself. Every rank runs these two.
- `conclude(config, subject, trained, workshop, run)` runs on the leader alone, so each test sample
  counts once. It writes the results, adds to the run's record (`seconds`, `headline`, `notes`,
  `columns` or `rows`, `glossary` and `figures`), and returns key figures for W&B.
"""

from dataclasses import replace
from pathlib import Path

from flowdro.base.watching import Recording, Watcher, Watchers
from flowdro.jobs.catalogue import JOBS
from flowdro.jobs.settings import as_plain
from flowdro.jobs.subjects.config import SubjectConfig
from flowdro.runs.curves import CurveFile
from flowdro.runs.folder import RunFolder
from flowdro.runs.report import write_report
from flowdro.runs.tracking import Tracker
from flowdro.training.workshop import Workshop, device_name


def lead(
    job: str, config: SubjectConfig, workshop: Workshop, run: RunFolder, watcher: Watcher
) -> None:
    """Do whatever the run still lacks."""
    work, pretraining = JOBS[job].work, Recording()
    # Until the input has proved good, nothing is written and no W&B run is opened.
    subject = work.prepare(config, replace(workshop, watcher=Watchers(watcher, pretraining)))
    settings = as_plain(config.anchored())
    with run.working(settings), Tracker(config.wandb, run, settings) as tracker:
        pretraining.replay(tracker)
        watchers = Watchers(watcher, CurveFile(run.path / "curves.csv"), tracker)
        workshop = replace(workshop, watcher=watchers, folder=run.path / "checkpoints")
        with tracker.timeline():
            trained = work.train(config, subject, workshop)
        figures = work.conclude(config, subject, trained, workshop.alone(), run)
        count = f"{workshop.team.size} × " if workshop.team.size > 1 else ""
        run.update(device=count + device_name(workshop.device))
        write_report(run)
        tracker.publish(figures)


def pretrain(
    job: str, config: SubjectConfig, workshop: Workshop, run: RunFolder, watcher: Watcher
) -> None:
    """Only fill the cache, as a run of its own, for the runs that share what it trains."""
    work, settings = JOBS[job].work, as_plain(config.anchored())
    with run.working(settings), Tracker(config.wandb, run, settings) as tracker:
        watchers = Watchers(watcher, CurveFile(run.path / "curves.csv"), tracker)
        work.prepare(config, replace(workshop, watcher=watchers))


def follow(job: str, config: SubjectConfig, workshop: Workshop, folder: Path | None) -> None:
    """Take another rank's part in `lead` of the run in `folder`, or without one, in `pretrain`."""
    work = JOBS[job].work
    subject = work.prepare(config, workshop)
    if folder is not None:
        work.train(config, subject, replace(workshop, folder=folder / "checkpoints"))
