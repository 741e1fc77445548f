"""Running a search's trials and measurements: in its own process, or by a pool of workers."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from flowdro.base import stopping
from flowdro.base.errors import InputError, RunError
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.study import MOST_FAULTS, Study
from flowdro.jobs.pareto.trial_store import TrialStore
from flowdro.jobs.pareto.worker import QUEUE, pause, serve
from flowdro.launch.clusters import placed
from flowdro.launch.manifest import ManifestEntry
from flowdro.launch.submission import Submission, Task
from flowdro.privacy.pareto.trials import Trial
from flowdro.runs.folder import RunFolder
from flowdro.slurm.config import ClusterConfig
from flowdro.slurm.node import last_error
from flowdro.slurm.scheduler import Call, SlurmError


@dataclass
class SerialExecutor:
    """Puts results of each `kind` into the store, with `width` trials in flight."""

    study: Study
    store: TrialStore
    identity: dict[str, Any]
    width: int

    def offer(self, kind: str, trial: Trial) -> None:
        """Make work known, so that it may start before it is awaited."""

    def ended(self, kind: str, trials: Sequence[Trial]) -> list[Trial]:
        """One or more of these trials, once the store has their results."""
        trial, store = trials[0], self.store
        if not store.has(kind, trial.number):
            progress = store.progress(kind, trial, self.identity)
            store.write(kind, trial.number, self.study.measure(kind, trial, progress))
        return [store.trial(trial.number)]


@dataclass
class WorkerPool(SerialExecutor):
    """Workers that stay for many trials, so that a short trial does not pay for a job's start.

    Attributes:
        starts: How many workers were submitted since the last result.
        counted: When the workers were last counted, to replace those that are lost.
    """

    submission: Submission
    worker: Call
    starts: int = 0
    counted: float = -float("inf")

    def offer(self, kind: str, trial: Trial) -> None:
        if not self.store.has(kind, trial.number):
            (self.store.folder / QUEUE / f"{trial.number:06d}-{kind}").touch()
            self._replenish()

    def ended(self, kind: str, trials: Sequence[Trial]) -> list[Trial]:
        since = time.monotonic()
        while not any(self.store.has(kind, trial.number) for trial in trials):
            self._replenish()
            pause(since)
        self.starts = 0
        return [self.store.trial(t.number) for t in trials if self.store.has(kind, t.number)]

    def close(self) -> None:
        """Let the idle workers go, and withdraw those that have not started."""
        shutil.rmtree(self.store.folder / QUEUE, ignore_errors=True)
        scheduler = self.submission.scheduler
        with suppress(SlurmError):  # They end by themselves as soon as they start.
            queue = scheduler.queue()
            scheduler.cancel([job for job, seen in queue.items() if seen.state == "pending"])

    def _replenish(self) -> None:
        """Submit the workers that are not in the queue: at first, and whenever one is lost."""
        scheduler, entries = self.submission.scheduler, self.submission.manifest.tasks
        if time.monotonic() - self.counted < scheduler.poll_seconds:
            return
        self.counted = time.monotonic()
        try:
            queue = scheduler.queue()
        except SlurmError:  # A busy controller is no reason to end the search.
            return
        names = [f"worker-{number + 1}" for number in range(self.width)]
        missing = [name for name in names if name not in entries or entries[name].job not in queue]
        if not missing:
            return
        if self.starts >= (MOST_FAULTS + 1) * self.width:
            log = scheduler.logs(str(entries[missing[0]].job))[0]
            cause = last_error(log) or "They gave no reason."
            raise RunError(f"the workers keep ending without a result (see {log}): {cause}")
        tasks = [Task(name, self.worker) for name in missing]
        try:
            with stopping.deferred(), self.submission.submitting(tasks):
                self.starts += len(tasks)
        except (InputError, SlurmError):  # The cluster may allow fewer jobs than there are workers.
            if missing == names:
                raise


@contextmanager
def executor_on(
    cluster: ClusterConfig | None, config: ParetoConfig, study: Study, run: RunFolder
) -> Iterator[SerialExecutor]:
    """Workers on `cluster` for the length of the block; or without one, this process."""
    store, identity = TrialStore(run.path), run.record["identity"]
    if cluster is None:
        yield SerialExecutor(study, store, identity, 1)
        return
    worker = partial(serve, placed(config, cluster), identity, run.path.resolve())
    with Submission(run.path, replace(cluster, parallelism=config.workers)) as submission:
        if cluster.scheduler == "local":
            submission.scheduler.check(["single"])
            submission.manifest.tasks = {"search": ManifestEntry(".")}
        # An earlier attempt may have been killed between submitting workers and releasing them.
        submission.scheduler.release()
        pool = WorkerPool(study, store, identity, config.workers, submission, worker)
        (run.path / QUEUE).mkdir(parents=True, exist_ok=True)
        try:
            yield pool
        except Exception:
            pool.close()
            raise
        # Not after a signal: the workers carry on while their driver is requeued.
        pool.close()
