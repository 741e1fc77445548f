"""What a search found, in words: the answer, and all that its reader should know beside it."""

from collections.abc import Iterator
from typing import Any

from flowdro.base.rounding import describe, rounded_up
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.result import SearchResult
from flowdro.privacy.pareto.oracles import Statistic
from flowdro.privacy.pareto.terms import FORMAL, Terms


def headline(result: SearchResult) -> str:
    """The error at a cost of 1, or else at the least level that was reached."""
    study, levels, terms = result.study, result.levels(), result.study.terms
    guarantee = study.algorithm.guarantee()
    if not (reached := [level for level in levels if "trial" in level]):
        least = rounded_up(result.front.optimal[0].values[terms.cost])
        remedy = "Allow more noise or fewer steps" if terms is FORMAL else "Lower --space.radius"
        return (
            f"No setting that was tried reaches {terms.symbol} ≤ {levels[-1]['limit']:g} "
            f"({guarantee}); the least was {least}. {remedy}, or raise --privacy.levels."
        )
    level = min(reached, key=lambda level: level["limit"] != 1)
    beside = ", ".join(f"{name} {error:.4f}" for name, error in result.baselines.items())
    return (
        f"At {terms.symbol} ≤ {level['limit']:g} ({guarantee}), the best settings found in "
        f"{len(result.front.history)} trials give {_measure(result)} {_error(level, terms)} on "
        f"{study.algorithm.reported_on}" + (f" ({beside})." if beside else ".")
    )


def rows(result: SearchResult) -> list[dict[str, str]]:
    """The best settings at each level, and then the baselines."""
    terms, found = result.study.terms, []
    first, symbol = ("privacy", "ε ") if terms is FORMAL else ("level", "")
    blank = dict.fromkeys((first, terms.cost, terms.error, "trial", "settings"), "")
    for level in result.levels():
        row = {first: f"{symbol}≤ {level['limit']:g}", terms.error: "not reached"}
        if "trial" in level:
            searched = {name: level["settings"][name] for name in result.study.problem.space.axes}
            row |= {terms.cost: rounded_up(level[terms.cost]), terms.error: _error(level, terms)}
            row |= {"trial": str(level["trial"]), "settings": describe(searched)}
        found.append(blank | row)
    baselines = result.baselines.items()
    return found + [blank | {first: name, terms.error: f"{value:.4f}"} for name, value in baselines]


def notes(result: SearchResult) -> list[str]:
    """The caveats, the gravest first."""
    study, algorithm = result.study, result.study.algorithm
    chosen = (
        f"Settings were chosen on {algorithm.searched_on}. Each error here is from "
        f"{study.config.error.fresh_replications:,} further runs with fresh noise, ± their "
        "standard deviation."
    )
    said = [*algorithm.warnings, *_failures(result), chosen]
    if study.terms is FORMAL:
        said.append(tuning_note(study.config, result.runs, result.total_epsilon))
    return [*said, *algorithm.caveats, *algorithm.notes]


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
    if not config.has_secret_noise and config.algorithm != "own":
        note += " It is no guarantee here, as the noise follows from the seed: see "
        note += "--privacy.secret_noise."
    return note


def hypervolumes(result: SearchResult) -> dict[str, float]:
    """The volume that the front dominates: as searched and as measured again, on both axes."""
    return {
        f"{name}_{axis}": front.hypervolume(log=axis == "log")
        for name, front in (("fresh", result.fresh_front), ("search", result.front))
        for axis in ("log", "linear")
    }


def facts(result: SearchResult) -> dict[str, str]:
    """What the report lists at its foot."""
    study, volumes = result.study, hypervolumes(result)
    corner = ", ".join(f"{o.name} {o.reference:g}" for o in result.front.objectives)
    listed = {"search": study.config.search, "anti-ideal point": corner}
    for axis in ("log", "linear"):
        fresh, own = volumes[f"fresh_{axis}"], volumes[f"search_{axis}"]
        name = f"hypervolume, {axis} {study.terms.symbol}"
        listed[name] = f"{fresh:.4f} measured again; {own:.4f} in the search"
    return listed | {"fixed settings": describe(study.fixed) or "none"}


def glossary(result: SearchResult) -> dict[str, str]:
    """What the table's rows and columns mean."""
    study, names = result.study, result.study.terms
    return {
        names.cost: f"The cost of one such run, rounded up ({study.algorithm.guarantee()}).",
        names.error: f"The {_measure(result)} on {study.algorithm.reported_on}, ± the standard "
        "deviation between runs. That leaves out the luck of the held-out sample.",
        "trial": "Its number in results.csv, which has the settings in full.",
        "not reached": f"No trial kept to that {names.symbol}. Untried settings may still do so.",
        **study.algorithm.glossary,
    }


def _error(level: dict[str, Any], terms: Terms) -> str:
    if level[terms.fresh] is None:
        return "unknown"
    return f"{level[terms.fresh]:.4f} ± {level['fresh_sd']:.4f}"


def _measure(result: SearchResult) -> str:
    def word(summary: Statistic) -> str:
        return summary if isinstance(summary, str) else f"{summary:g}-quantile"

    error = result.study.config.error
    inputs = f" ({word(error.over_inputs)} of {error.inputs} inputs)" if error.inputs > 1 else ""
    return f"{word(error.over_runs)} {result.study.algorithm.error_name}{inputs}"


def _failures(result: SearchResult) -> Iterator[str]:
    history = result.front.history
    if failed := [trial for trial in history if trial.status == "failed"]:
        yield f"{len(failed)} of {len(history)} trials failed. The first: {failed[0].note}"
    if blind := [trial for trial in history if trial.status == "ok" and trial.note]:
        yield f"{len(blind)} trials were not chosen by the model. The first was {blind[0].note}"
    for number, fresh in result.fresh.items():
        if "note" in fresh:
            yield f"Trial {number} failed when it was measured again: {fresh['note']}"
