"""The attack job from its config to its summary. Torch is imported only if there is work to do."""

from pathlib import Path

from flowdro.base.watching import Watcher
from flowdro.jobs.attack.config import AttackConfig
from flowdro.runs.folder import claim, default_path
from flowdro.runs.summary import Summary, summarise


def attack(config: AttackConfig, watcher: Watcher) -> Summary:
    """Check, prepare and run; or resume; or find the run done."""
    config.check()
    identity = config.identity()
    path = default_path("attack", Path(config.data).name.split(".")[0], identity)
    if config.out is not None:
        path = Path(config.out).expanduser()
    with claim(path, "attack", identity, overwrite=config.overwrite) as run:
        footer = f"Report: {path / 'report.html'}"
        if run.done:
            return summarise(run, f"This run was done already; --overwrite repeats it. {footer}")
        watcher.begin("starting")
        from flowdro.jobs.attack.work import work

        watcher.end("starting")
        work(config, run, watcher)
        return summarise(run, footer)
