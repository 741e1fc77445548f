"""`flowdro pareto`: here, here with workers, or as a driver job that hires workers of its own."""

from dataclasses import replace
from functools import partial
from typing import Any

from flowdro.base.errors import InputError, RunError
from flowdro.base.text import counted
from flowdro.base.watching import Watcher
from flowdro.jobs.dispatch.calls import run_task
from flowdro.jobs.dispatch.clusters import placed, provide, read_cluster
from flowdro.jobs.dispatch.roster import Entry, Roster, roster_for
from flowdro.jobs.dispatch.states import settle, standings
from flowdro.jobs.dispatch.waiting import how_to_follow, wait_for
from flowdro.jobs.frame import folder_for, is_answered, run_job
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.settings import as_plain
from flowdro.runs.folder import RunFolder, check_same, claim
from flowdro.runs.summary import Summary, summarise
from flowdro.slurm.config import ClusterConfig
from flowdro.slurm.scheduler import Scheduler

_DRIVER = "driver"


def pareto(config: ParetoConfig, watcher: Watcher) -> Summary:
    """Search, or submit the search."""
    config.check()
    if config.cluster is None and config.workers == 1:
        return run_job("pareto", config, watcher)
    cluster = read_cluster(config.cluster or "local")
    if cluster.processes > 1:
        raise InputError(
            f"a trial runs on one device, but the cluster gives each job {cluster.processes}. "
            "Set its nodes and gpus to 1, and raise --workers."
        )
    identity = config.identity()
    path = folder_for("pareto", config, identity)
    if cluster.scheduler == "local":
        Roster(path, cluster).scheduler().check(["single"])
        return run_job("pareto", config, watcher, work=partial(_work, cluster))

    roster = roster_for(path, cluster)
    scheduler = roster.scheduler()
    scheduler.check(["single", "light"])
    headline = _submit(config, identity, roster, scheduler)
    if headline and not config.wait:
        return Summary(headline, footer=how_to_follow(path))
    wait_for(scheduler, watcher)
    if not (run := RunFolder.open(path)).done:
        driver = standings(roster, scheduler)[_DRIVER]
        raise RunError(f"the search is {driver.state}: {driver.detail} (log: {driver.log})")
    return summarise(run, f"Report: {path / 'report.html'}")


def _submit(
    config: ParetoConfig, identity: dict[str, Any], roster: Roster, scheduler: Scheduler
) -> str | None:
    """Queue the driver unless it is queued, and say which. None if the search is done."""
    path, earlier = roster.path, Roster.find(roster.path)
    queue = settle(scheduler, lambda seen: seen.state == "ending")
    if _DRIVER in roster.tasks and (job := roster.tasks[_DRIVER].job) in queue:
        if config.overwrite:
            raise InputError(f"{path} has a search in the queue. First: flowdro cancel {path}")
        check_same(RunFolder.open(path), "pareto", identity)
        scheduler.release()
        return f"The search is in the queue already, as job {job}. Nothing more was submitted."

    with claim(path, "pareto", identity, overwrite=config.overwrite) as run:
        if is_answered(config, run):
            return None
        if Roster.find(path) != earlier:
            raise InputError(f"another process has just submitted {path}. See flowdro status.")
        task = replace(placed(config, roster.cluster), out=str(path.resolve()))
        provide([task], roster.cluster)
        if config.overwrite:
            scheduler.cancel()
        driver = partial(run_task, "pareto", task, identity, partial(_work, roster.cluster))
        roster.tasks = {_DRIVER: Entry(".")}
        with roster.submitting(scheduler):
            (roster.tasks[_DRIVER].job,) = scheduler.submit([driver], "light")
            run.begin(as_plain(config.anchored()), "queued")
    return (
        f"Submitted the search as job {roster.tasks[_DRIVER].job}, which will hire "
        f"{counted(config.workers, 'worker')}."
    )


def _work(cluster: ClusterConfig, config: ParetoConfig, run: RunFolder, watcher: Watcher) -> None:
    from flowdro.jobs.pareto.work import work

    work(config, run, watcher, cluster)
