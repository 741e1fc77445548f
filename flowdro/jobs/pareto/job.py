"""The Pareto job from its config to its summary. Torch is imported only if there is work to do."""

from pathlib import Path

from flowdro.base.watching import Watcher
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.runs.folder import RunFolder, claim, default_path
from flowdro.runs.summary import Summary, summarise


def pareto(config: ParetoConfig, watcher: Watcher) -> Summary:
    """Check, prepare and search; or resume; or extend; or find the search done."""
    config.check()
    identity = config.identity()
    label = Path(config.data or config.algorithm).name.split(".")[0]
    path = Path(config.out).expanduser() if config.out else default_path("pareto", label, identity)
    with claim(path, "pareto", identity, overwrite=config.overwrite) as run:
        footer = f"Report: {path / 'report.html'}"
        if _answers(run, config):
            done = f"This search was done already, with a budget of {run.record['budget']}"
            return summarise(run, f"{done}; a larger --budget extends it. {footer}")
        watcher.begin("starting")
        from flowdro.jobs.pareto.work import work

        watcher.end("starting")
        work(config, run, watcher)
        return summarise(run, footer)


def _answers(run: RunFolder, config: ParetoConfig) -> bool:
    return (
        run.done
        and run.record["budget"] >= config.budget
        and {level["limit"] for level in run.record["levels"]} == set(config.privacy.levels)
    )
