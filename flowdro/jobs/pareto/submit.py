"""`flowdro pareto`: here, here with workers, or as a driver job that submits workers of its own."""

import sys
from dataclasses import replace
from functools import partial

from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.base.text import counted
from flowdro.jobs.pareto.config import NO_GUARANTEE, ParetoConfig
from flowdro.jobs.runner import is_answered, run_job, with_notes
from flowdro.jobs.tasks import run_task
from flowdro.launch.clusters import placed, provide, read_cluster
from flowdro.launch.manifest import JobManifest
from flowdro.launch.submission import Submission, Task
from flowdro.reporting.summary import Summary, summarise
from flowdro.runs.folder import RunFolder, claim, holds_run
from flowdro.settings.parsing import as_plain
from flowdro.settings.stored import adopt, folder_for
from flowdro.slurm.config import ClusterConfig

_DRIVER = "driver"


def pareto(config: ParetoConfig, listener: ProgressListener) -> Summary:
    """Search, or submit the search."""
    config.check()
    if config.algorithm == "dpsgd" and not config.source.is_built_in:
        print(f"warning: {NO_GUARANTEE}", file=sys.stderr)
    if config.cluster is None and config.workers == 1:
        return run_job("pareto", config, listener)
    cluster = read_cluster(config.cluster or "local")
    if cluster.processes > 1:
        raise InputError(
            f"a trial runs on one device, but the cluster gives each job {cluster.processes}. "
            "Set its nodes and gpus to 1, and raise --workers."
        )
    path = folder_for("pareto", config)
    if cluster.scheduler == "local":
        JobManifest(path, cluster).scheduler().check(["single"])
        return run_job("pareto", config, listener, runner=partial(_work, cluster))

    submission = Submission(path, cluster)
    submission.scheduler.check(["single", "light"])
    notes: list[str] = []
    if holds_run(path) and not config.overwrite:
        config, notes = adopt(RunFolder.open(path), "pareto", config)
    news = _submit(config, submission)
    if news and not config.wait:
        return with_notes(submission.left_running(news), notes)
    summary = summarise(submission.wait(listener), f"Report: {path / 'report.html'}")
    return with_notes(summary, notes)


def _submit(config: ParetoConfig, submission: Submission) -> str | None:
    """Queue the driver unless it is queued, and say which. None if the search is done."""
    path, cluster = submission.path, submission.cluster
    earlier = JobManifest.find(path)
    if _DRIVER in submission.queued():
        if config.overwrite:
            raise InputError(f"{path} has a search in the queue. First: flowdro cancel {path}")
        return submission.already_queued()

    with claim(path, "pareto", overwrite=config.overwrite) as run:
        config, _ = adopt(run, "pareto", config)
        if is_answered(config, run):
            return None
        run.require(*config.IRREPLACEABLE)
        if JobManifest.find(path) != earlier:
            raise InputError(f"another process has just submitted {path}. See flowdro status.")
        task = replace(placed(config, cluster), out=str(path.resolve()))
        provide([task], cluster)
        if config.overwrite:
            submission.manifest.tasks.clear()
        driver = partial(run_task, "pareto", task, task.identity(), partial(_work, cluster))
        with submission.submitting([Task(_DRIVER, driver, "light")]):
            run.begin(as_plain(config.portable()), "queued")
    job = submission.manifest.tasks[_DRIVER].job
    return (
        f"Submitted the search as job {job}, which will start {counted(config.workers, 'worker')}."
    )


def _work(
    cluster: ClusterConfig, config: ParetoConfig, run: RunFolder, listener: ProgressListener
) -> None:
    from flowdro.jobs.pareto.run import work

    work(config, run, listener, cluster)
