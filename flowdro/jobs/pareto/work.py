"""Running a search: the trials, the second measurement of its front, and the report."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pandas as pd

from flowdro.base.errors import RunError
from flowdro.base.files import write_text
from flowdro.base.text import as_text
from flowdro.base.watching import Watcher, Watchers
from flowdro.jobs.pareto import findings
from flowdro.jobs.pareto.config import DeviceConfig, ParetoConfig
from flowdro.jobs.pareto.crew import crew
from flowdro.jobs.pareto.hands import Hands
from flowdro.jobs.pareto.ledger import Ledger
from flowdro.jobs.pareto.study import Study
from flowdro.jobs.pareto.tracking import FrontTracker
from flowdro.jobs.pareto.verdict import Verdict, judge
from flowdro.jobs.settings import as_plain
from flowdro.pareto.front import Front
from flowdro.pareto.searches.base import Search
from flowdro.pareto.terms import FORMAL
from flowdro.runs.figures import fronts
from flowdro.runs.figures.canvas import Exhibit, save_all
from flowdro.runs.folder import RunFolder
from flowdro.runs.report import write_report
from flowdro.slurm.config import ClusterConfig


def work(
    config: ParetoConfig, run: RunFolder, watcher: Watcher, cluster: ClusterConfig | None = None
) -> None:
    """Do whatever the run still lacks: alone, or as the driver of workers on `cluster`."""
    watcher.begin("preparing")
    study = Study(config if cluster is None else replace(config, trainer=DeviceConfig("cpu")))
    ledger = Ledger(run.path)
    # The trials of a run that is being overwritten are still there, and are none of this one's.
    search = study.search([] if run.record["status"] == "new" else ledger.trials())
    watcher.end("preparing")
    for warning in study.subject.warnings:
        print(f"warning: {warning}", file=sys.stderr)

    settings = as_plain(replace(config.anchored(), budget=search.budget))
    with run.working(settings), FrontTracker(config.wandb, run, settings) as tracker:
        alone = nullcontext(Hands(study, ledger))
        with alone if cluster is None else crew(config, cluster, study, run) as hands:
            front = _searched(search, hands, Watchers(watcher, tracker))
            verdict = judge(front, hands, watcher)
        watcher.begin("report")
        _record(verdict, run, search.budget)
        write_report(run)
        tracker.publish_front(study.terms)
        watcher.end("report")


def _searched(search: Search, hands: Hands, watcher: Watcher) -> Front:
    """Propose a trial whenever one ends, starting with those that an earlier attempt left."""
    watcher.begin("search", search.budget)
    for trial in search.trials("pending"):
        hands.offer(trial)
    while True:
        while len(search.trials("pending")) < hands.width and (proposed := search.ask()):
            hands.offer(hands.ledger.save(proposed))
        if not (pending := search.trials("pending")):
            break
        for trial in hands.ended(pending):
            search.tell(trial)
            front = search.front
            readings = trial.values | {"hypervolume": front.hypervolume(log=True)}
            watcher.advance("search", len(front.history), readings)
    watcher.end("search")
    if not search.trials("ok"):
        raise RunError(
            f"every trial failed. The first: {search.trials('failed')[0].note}. "
            "Mend the cause, and run again with --overwrite."
        )
    return search.front


def _record(verdict: Verdict, run: RunFolder, budget: int) -> None:
    table = verdict.table()
    cells = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    write_text(run.path / "results.csv", cells.to_csv(index=False, lineterminator="\n"))
    total = {"epsilon": verdict.total_epsilon}
    run.update(
        budget=budget,
        device=verdict.device,
        seconds={"trials": sum(trial.seconds for trial in verdict.front.history)},
        levels=verdict.levels(),
        baselines=verdict.baselines,
        hypervolumes=findings.hypervolumes(verdict),
        tuning={"runs": verdict.runs} | (total if verdict.study.terms is FORMAL else {}),
        headline=findings.headline(verdict),
        rows=findings.rows(verdict),
        notes=findings.notes(verdict),
        facts=findings.facts(verdict),
        glossary=findings.glossary(verdict),
        figures=_draw(verdict, table, run),
    )


def _draw(verdict: Verdict, table: pd.DataFrame, run: RunFolder) -> dict[str, str]:
    """Draw the figures, and return their captions by name."""
    subject, config = verdict.study.subject, verdict.study.config
    cost = subject.terms.symbol
    exhibits: list[Exhibit] = [
        (
            "front",
            f"The trials on {subject.searched_on}, and their front measured again on "
            f"{subject.reported_on}, ± one standard deviation. Trials far from it are not shown.",
            partial(fronts.front, table, verdict.baselines, verdict.front.objectives[0].reference),
        ),
        (
            "hypervolume",
            f"The hypervolume on log {cost} after each trial. It uses the search's own errors, "
            "which are optimistic. A curve that still rises calls for a larger --budget.",
            partial(fronts.progress, table),
        ),
    ]
    if config.max_seconds is not None:
        caption = f"The trials that no other beats in {cost}, error and running time together."
        exhibits.append(("seconds", caption, partial(fronts.by_seconds, table)))
    return save_all(exhibits, run.path / "figures")
