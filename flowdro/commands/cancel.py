"""`flowdro cancel`: end the jobs of one folder, and no others."""

from dataclasses import dataclass

from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.base.text import counted
from flowdro.commands.status import named_run
from flowdro.launch.manifest import JobManifest
from flowdro.reporting.summary import Summary


@dataclass
class CancelConfig:
    """End the jobs of a sweep or a search. Each saves first, and finished tasks are kept.

    Attributes:
        run: Its folder.
    """

    run: str | None = None


def cancel(config: CancelConfig, listener: ProgressListener) -> Summary:
    """Cancel, and wait until the jobs have gone."""
    run = named_run(config.run, "cancel")
    manifest = JobManifest.find(run.path)
    if manifest is None:
        raise InputError(f"{run.path} was never submitted. End its process with Ctrl-C or kill.")
    scheduler = manifest.scheduler()
    count = len(scheduler.queue())
    if not count:
        return Summary(f"{run.path} has no jobs that are queued or running.")
    listener.begin("cancelling")
    scheduler.cancel()
    if scheduler.settle("running", "ending") and scheduler.detached:
        # A search's driver may have submitted a worker in its last moment.
        scheduler.cancel()
    listener.end("cancelling")
    footer = "The command that started them goes on from where they stopped."
    return Summary(f"Cancelled {counted(count, 'job')}.", footer=footer)
