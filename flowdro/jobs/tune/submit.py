"""`flowdro tune`: in this process, with workers here, or as jobs on SLURM."""

import atexit
import shutil
from dataclasses import replace
from functools import partial
from typing import Any

from flowdro import storage
from flowdro.base.errors import InputError, RunError
from flowdro.base.files import make_writable
from flowdro.base.progress import ProgressListener
from flowdro.base.rounding import describe, rounded_up
from flowdro.base.text import counted
from flowdro.jobs.release.destination import check_free
from flowdro.jobs.tasks import check_unchanged
from flowdro.jobs.tune.config import TuneConfig
from flowdro.launch.clusters import placed, provide, read_cluster
from flowdro.launch.manifest import JobManifest, ManifestEntry, manifest_for
from flowdro.reporting.summary import Summary
from flowdro.runs.folder import RunFolder, claim, holds_run
from flowdro.runs.tracking import log_once
from flowdro.settings.parsing import as_plain
from flowdro.settings.stored import adopt
from flowdro.slurm.scheduler import Scheduler


def tune(config: TuneConfig, listener: ProgressListener) -> Summary:
    """Plan, or go on with the stored plan. The listener, which would show times, is not used."""
    config.check()
    folder, manifest = config.private_folder, _manifest(config)
    check_free(config.destination, config.overwrite or holds_run(folder))
    scheduler = manifest.scheduler() if manifest else None
    if not (scheduler and scheduler.detached and scheduler.settle("ending")):
        with claim(folder, "tune", overwrite=False) as run:
            folder.chmod(0o700)
            config = _planned(config, run)
            if manifest is None or scheduler is None:
                from flowdro.jobs.tune.run import train_candidates

                train_candidates(config)
            else:
                _submit(config, run, manifest, scheduler)
            if not (scheduler and scheduler.detached):
                _conclude(config)
                shutil.rmtree(folder)
    if manifest and scheduler and scheduler.detached:
        if not config.wait:
            headline = f"The model will be written to {config.destination} by jobs on SLURM."
            return Summary(headline, footer=manifest.how_to_follow())
        scheduler.wait(ProgressListener())
        if holds_run(folder):
            raise RunError(f"the jobs ended without a model; see {folder / 'logs'}.")
    return _summary(config)


def _manifest(config: TuneConfig) -> JobManifest | None:
    """That of the workers' cluster, or None if all runs in this process."""
    if config.cluster is None and config.workers == 1:
        if (earlier := JobManifest.find(config.private_folder)) and earlier.scheduler().queue():
            raise InputError(f"jobs are working in {earlier.path}. End them with flowdro cancel.")
        return None
    cluster = read_cluster(config.cluster or "local")
    if cluster.processes > 1:
        raise InputError("a candidate trains on one device. Set nodes and gpus to 1.")
    manifest = manifest_for(config.private_folder, replace(cluster, parallelism=config.workers))
    manifest.scheduler().check(["single", "light"])
    return manifest


def _planned(config: TuneConfig, run: RunFolder) -> TuneConfig:
    """The settings with which the run goes on, once it has a plan. It never draws a second."""
    from flowdro.jobs.tune.run import PLAN, plan

    try:
        config, _ = adopt(run, "tune", config)
    except InputError:
        if not config.overwrite:
            raise
        run.record = {"job": "tune", "status": "new"}
        config, _ = adopt(run, "tune", config)
    if run.record["status"] == "new" or not (run.path / PLAN).exists():
        try:
            drawn = plan(config)
            make_writable(config.destination, "Choose another --out.")
        finally:
            if not holds_run(run.path):
                shutil.rmtree(run.path / "checkpoints", ignore_errors=True)
        run.record["status"] = "new"
        run.begin(as_plain(config.portable()), "running")
        drawn.save(run.path / PLAN)
    return config


def _submit(
    config: TuneConfig, run: RunFolder, manifest: JobManifest, scheduler: Scheduler
) -> None:
    """Queue the workers, and on SLURM a job that concludes. Here, wait for them."""
    from flowdro.jobs.tune.plan import Plan
    from flowdro.jobs.tune.run import PLAN

    front = config.front and str(RunFolder.open(config.front).path.resolve())
    task = replace(
        placed(config, manifest.cluster), out=str(config.destination.resolve()), front=front
    )
    provide([task], manifest.cluster)
    work = [partial(_work, task, run.record["identity"], k) for k in range(config.workers)]
    with scheduler:
        with manifest.submitting(scheduler):
            jobs = scheduler.submit(work, "single")
            manifest.tasks = {f"worker-{k}": ManifestEntry(".", job) for k, job in enumerate(jobs)}
            if scheduler.detached:
                if not (trains := bool(Plan.load(run.path / PLAN).finals)):
                    task = replace(task, trainer=replace(task.trainer, accelerator="cpu"))
                last = partial(_conclude_on_node, task, run.record["identity"])
                (job,) = scheduler.submit([last], "single" if trains else "light", jobs)
                manifest.tasks["release"] = ManifestEntry(".", job)
        if not scheduler.detached:
            scheduler.wait(ProgressListener())


def _work(config: TuneConfig, identity: dict[str, Any], worker: int) -> None:
    from flowdro.jobs.tune.run import train_candidates

    check_unchanged(config, identity)
    train_candidates(config, worker, config.workers)


def _conclude_on_node(config: TuneConfig, identity: dict[str, Any]) -> None:
    check_unchanged(config, identity)
    _conclude(config)
    # Until its process ends, a job still writes to its logs there.
    atexit.register(shutil.rmtree, config.private_folder, ignore_errors=True)


def _conclude(config: TuneConfig) -> None:
    from flowdro.jobs.tune.run import release_best

    release_best(config)
    privacy = _privacy(config)
    figures = {key: privacy[key] for key in ("total_epsilon", "epsilon", "delta", "n")}
    log_once(config.wandb, config.destination, "tune", privacy["settings"], figures)


def _privacy(config: TuneConfig) -> dict[str, Any]:
    return storage.RELEASE.read_json(config.destination / "privacy.json")


def _summary(config: TuneConfig) -> Summary:
    privacy = _privacy(config)
    tuning, rows = privacy["tuning"], counted(privacy["n"], "row")
    how = "It is one run, with settings that follow from public facts."
    if selection := tuning.get("selection"):
        scored = "the public rows" if config.val_data else "the training rows, with noise,"
        how = (
            f"It comes from the best of a secret number of candidates ({selection['mean']:g} on "
            f"average), whose error on {scored} was {tuning['error']:.3f}."
        )
        if tuning["finals"]:
            how += f" That one trained on with less noise, at ε = {rounded_up(privacy['epsilon'])}."
    return Summary(
        f"Trained a model on {rows} at a total ε of {rounded_up(privacy['total_epsilon'])} "
        f"(δ = {privacy['delta']:g}). {how}",
        notes=[f"Its settings: {describe(privacy['settings'])}.", *privacy["caveats"]],
        footer=f"Statement: {config.destination / 'privacy.md'}",
    )
