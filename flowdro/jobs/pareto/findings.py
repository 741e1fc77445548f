"""What a search found, in words: the answer, and all that its reader should know beside it."""

from collections.abc import Iterator
from typing import Any

from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.verdict import Verdict
from flowdro.jobs.pareto.wording import describe, rounded_up
from flowdro.pareto.summaries import Summary
from flowdro.pareto.terms import FORMAL, Terms


def headline(verdict: Verdict) -> str:
    """The error at a cost of 1, or else at the least level that was reached."""
    study, levels, terms = verdict.study, verdict.levels(), verdict.study.terms
    guarantee = study.task.guarantee()
    if not (reached := [level for level in levels if "trial" in level]):
        least = rounded_up(verdict.front.optimal[0].values[terms.cost])
        remedy = "Allow more noise or fewer steps" if terms is FORMAL else "Lower --space.radius"
        return (
            f"No setting that was tried reaches {terms.symbol} ≤ {levels[-1]['limit']:g} "
            f"({guarantee}); the least was {least}. {remedy}, or raise --privacy.levels."
        )
    level = min(reached, key=lambda level: level["limit"] != 1)
    beside = ", ".join(f"{name} {error:.4f}" for name, error in verdict.baselines.items())
    return (
        f"At {terms.symbol} ≤ {level['limit']:g} ({guarantee}), the best settings found in "
        f"{len(verdict.front.history)} trials give {_measure(verdict)} {_error(level, terms)} on "
        f"{study.subject.reported_on}" + (f" ({beside})." if beside else ".")
    )


def rows(verdict: Verdict) -> list[dict[str, str]]:
    """The best settings at each level, and then the baselines."""
    terms, found = verdict.study.terms, []
    first, symbol = ("privacy", "ε ") if terms is FORMAL else ("level", "")
    blank = dict.fromkeys((first, terms.cost, terms.error, "trial", "settings"), "")
    for level in verdict.levels():
        row = {first: f"{symbol}≤ {level['limit']:g}", terms.error: "not reached"}
        if "trial" in level:
            searched = {name: level["settings"][name] for name in verdict.study.problem.space.axes}
            row |= {terms.cost: rounded_up(level[terms.cost]), terms.error: _error(level, terms)}
            row |= {"trial": str(level["trial"]), "settings": describe(searched)}
        found.append(blank | row)
    baselines = verdict.baselines.items()
    return found + [blank | {first: name, terms.error: f"{value:.4f}"} for name, value in baselines]


def notes(verdict: Verdict) -> list[str]:
    """The caveats, the gravest first."""
    study, subject = verdict.study, verdict.study.subject
    chosen = (
        f"Settings were chosen on {subject.searched_on}. Each error here is from "
        f"{study.config.error.fresh_replications:,} further runs with fresh noise, ± their "
        "standard deviation."
    )
    said = [*subject.warnings, *_mishaps(verdict), chosen]
    if study.terms is FORMAL:
        said.append(tuning_note(study.config, verdict.runs, verdict.total_epsilon))
    return [*said, *subject.caveats, *subject.notes]


def tuning_note(config: ParetoConfig, runs: int, epsilon: float | None) -> str:
    """What the search itself has cost, and when that figure is a bound."""
    if epsilon is None:
        return f"Each ε covers one run. No finite ε covers all {runs:,} runs of the search."
    note = (
        f"Each ε covers one run. All {runs:,} runs of the search compose to ε = "
        f"{rounded_up(epsilon)}, taking their settings as fixed in advance."
    )
    if config.algorithm == "dpsgd":
        note += " That leaves out the held-out data, the baselines and the running times."
    if not config.privacy.secret_noise and config.algorithm != "own":
        note += " It is no guarantee here, as the noise follows from the seed: see "
        note += "--privacy.secret_noise."
    return note


def hypervolumes(verdict: Verdict) -> dict[str, float]:
    """The volume that the front dominates: as searched and as measured again, on both axes."""
    return {
        f"{name}_{axis}": front.hypervolume(log=axis == "log")
        for name, front in (("fresh", verdict.fresh_front), ("search", verdict.front))
        for axis in ("log", "linear")
    }


def facts(verdict: Verdict) -> dict[str, str]:
    """What the report lists at its foot."""
    study, volumes = verdict.study, hypervolumes(verdict)
    corner = ", ".join(f"{o.name} {o.reference:g}" for o in verdict.front.objectives)
    listed = {"search": study.config.search, "anti-ideal point": corner}
    for axis in ("log", "linear"):
        fresh, own = volumes[f"fresh_{axis}"], volumes[f"search_{axis}"]
        name = f"hypervolume, {axis} {study.terms.symbol}"
        listed[name] = f"{fresh:.4f} measured again; {own:.4f} in the search"
    return listed | {"fixed settings": describe(study.fixed) or "none"}


def glossary(verdict: Verdict) -> dict[str, str]:
    """What the table's rows and columns mean."""
    study, names = verdict.study, verdict.study.terms
    terms = {
        names.cost: f"The cost of one such run, rounded up ({study.task.guarantee()}).",
        names.error: f"The {_measure(verdict)} on {study.subject.reported_on}, ± the standard "
        "deviation between runs. That leaves out the luck of the held-out sample.",
        "trial": "Its row in results.csv, which has the settings in full.",
        "not reached": f"No trial kept to that {names.symbol}. Untried settings may still do so.",
        "majority class": "Always naming the commonest class of the training data.",
    }
    if study.config.algorithm == "dpsgd":
        terms["non-private"] = (
            "One run of plain Adam on the network of the most accurate trial, with its learning "
            "rate and its stop chosen on the validation data."
        )
    return terms


def _error(level: dict[str, Any], terms: Terms) -> str:
    if level[terms.fresh] is None:
        return "unknown"
    return f"{level[terms.fresh]:.4f} ± {level['fresh_sd']:.4f}"


def _measure(verdict: Verdict) -> str:
    def word(summary: Summary) -> str:
        return summary if isinstance(summary, str) else f"{summary:g}-quantile"

    error = verdict.study.config.error
    inputs = f" ({word(error.over_inputs)} of {error.inputs} inputs)" if error.inputs > 1 else ""
    return f"{word(error.over_runs)} {verdict.study.subject.metric}{inputs}"


def _mishaps(verdict: Verdict) -> Iterator[str]:
    history = verdict.front.history
    if failed := [trial for trial in history if trial.status == "failed"]:
        yield f"{len(failed)} of {len(history)} trials failed. The first: {failed[0].note}"
    if blind := [trial for trial in history if trial.status == "ok" and trial.note]:
        yield f"{len(blind)} trials were not chosen by the model. The first was {blind[0].note}"
    for number, fresh in verdict.fresh.items():
        if "note" in fresh:
            yield f"Trial {number} failed when it was measured again: {fresh['note']}"
