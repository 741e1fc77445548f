"""`flowdro release`: train the settings that a search chose, once and with secret noise."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from flowdro.base.checks import check_positive
from flowdro.base.errors import InputError
from flowdro.base.files import atomic_path, make_writable, write_text
from flowdro.base.watching import Watcher
from flowdro.jobs.pareto.config import DeviceConfig, ParetoConfig
from flowdro.jobs.pareto.wording import describe, rounded_up
from flowdro.jobs.settings import build_config, read_config
from flowdro.runs.folder import RunFolder
from flowdro.runs.summary import Summary

if TYPE_CHECKING:
    from torch import nn

    from flowdro.jobs.pareto.study import Study
    from flowdro.pareto.trials import Trial
    from flowdro.privacy.tasks.training import TrainingTask

FORMAT = 1
FILES = ("weights.safetensors", "preprocessing.json", "privacy.json")


@dataclass
class ReleaseConfig:
    """Train a search's best settings within an ε, with noise that is stored nowhere.

    Attributes:
        run: The folder of a finished search.
        epsilon: The most that this one run may cost, at the search's δ.
        out: The folder for the weights, the preprocessing and privacy.json.
        overwrite: Replace an earlier release there.
        data_dir: Where built-in data sets are kept. By default, where the search found them.
        accelerator: `auto` takes a GPU if there is one.
    """

    run: str | None = None
    epsilon: float | None = None
    out: str | None = None
    overwrite: bool = False
    data_dir: str | None = None
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"


def release(config: ReleaseConfig, watcher: Watcher) -> Summary:
    """Write the model and its guarantee. No seed and no held-out error goes with them."""
    if config.run is None or config.epsilon is None or config.out is None:
        raise InputError("give a search, an ε and a folder: release RUN --epsilon 1 --out private.")
    check_positive(epsilon=config.epsilon)
    run, out = RunFolder.finished(config.run), Path(config.out).expanduser()
    searched = _searched_config(run, config)
    if (out / "run.json").exists():
        raise InputError(f"{out} holds a run, which ε does not cover. Choose another --out.")
    if not config.overwrite and any((out / name).exists() for name in FILES):
        raise InputError(f"{out} holds a release. Choose another --out, or pass --overwrite.")

    watcher.begin("preparing")
    import numpy as np

    from flowdro.jobs.pareto.ledger import Ledger
    from flowdro.jobs.pareto.study import Study
    from flowdro.jobs.pareto.verdict import FRESH
    from flowdro.privacy.metrics import outputs

    study, ledger = Study(searched), Ledger(run.path)
    task: TrainingTask = study.task  # type: ignore[assignment]
    trials = ledger.trials()
    chosen = _chosen(study, trials, config.epsilon, recount="privacy.order" in run.record["identity"])
    settings = study.settings(chosen)
    privacy = _statement(study, task, settings, study.runs(trials, ledger.measured(FRESH)))
    make_writable(out, "Choose another --out.")
    watcher.end("preparing")

    watcher.begin("training")
    (model,) = task.fit(settings, 1, np.random.default_rng())
    watcher.end("training")
    _write(out, model, study.subject.preprocessing, privacy)
    headline = (
        f"Trained the settings of trial {chosen.number} once, at ε = "
        f"{rounded_up(privacy['epsilon'])} ({task.guarantee()}): {describe(settings)}."
    )
    quality = (
        f"Its {study.subject.metric} is {task.metric(*outputs(model, task.test)):.4f} on "
        f"{study.subject.reported_on}. ε does not cover that figure, so it is not stored."
    )
    return Summary(headline, notes=[quality, *privacy["caveats"]], footer=f"Written to {out}")


def _searched_config(run: RunFolder, config: ReleaseConfig) -> ParetoConfig:
    """The search's config, once its files are known to be unchanged, with ε stated at δ."""
    if run.record["job"] != "pareto" or "algorithm" in run.record["identity"]:
        raise InputError(f"{run.path} is no search over DP-SGD, so it has no model to train.")
    searched = build_config(ParetoConfig, read_config("pareto", str(run.path / "config.yaml")))
    searched.check()
    then, now = run.record["identity"], json.loads(json.dumps(searched.identity()))
    if differing := [key for key in then | now if then.get(key) != now.get(key)]:
        raise InputError(
            f"{differing[0]} has changed since the search in {run.path}, so its front no longer "
            "applies. Restore it, or search again."
        )
    return replace(
        searched,
        privacy=replace(searched.privacy, order=None),
        data_dir=config.data_dir or searched.data_dir,
        trainer=DeviceConfig(config.accelerator),
    )


def _chosen(study: "Study", trials: list["Trial"], limit: float, recount: bool) -> "Trial":
    """The trial with the least validation error within the limit.

    A search in Rényi DP holds other numbers than ε at δ, and must have them counted again.
    """
    costs = [
        (study.task.epsilon(study.settings(trial)) if recount else trial.values["epsilon"], trial)
        for trial in trials
        if trial.status == "ok"
    ]
    if not (within := [(t.values["error"], cost, t.number, t) for cost, t in costs if cost <= limit]):
        raise InputError(
            f"no trial reached ε ≤ {limit:g}; the least was {rounded_up(min(c for c, _ in costs))}. "
            "Ask for more, or search a space with more noise."
        )
    return min(within)[-1]


def _statement(
    study: "Study", task: "TrainingTask", settings: dict[str, Any], runs: list[Any]
) -> dict[str, Any]:
    """The contents of privacy.json."""
    from flowdro.api.private import Guarantee
    from flowdro.jobs.pareto.findings import tuning_note

    count = sum(count for _, count in runs)
    alone, together = (task.total_epsilon(some) for some in (runs, [*runs, (settings, 1)]))
    finite = together < math.inf
    return {
        **asdict(Guarantee.of(task.mechanism(settings), task.delta)),
        "settings": settings,
        "tuning": {
            "trials": len(runs),
            "runs": count,
            "epsilon": alone if finite else None,
            "epsilon_with_this_release": together if finite else None,
            "noise_was_secret": study.config.privacy.secret_noise,
        },
        "caveats": [
            *study.subject.warnings,
            "The settings were tuned on the same data, which this ε does not cover, and every "
            "further release costs as much again.",
            tuning_note(study.config, count, alone if finite else None),
            *study.subject.caveats,
        ],
    }


def _write(
    out: Path, model: "nn.Module", preprocessing: dict[str, Any], privacy: dict[str, Any]
) -> None:
    from safetensors.torch import save

    weights, *documents = (out / name for name in FILES)
    # The guarantee goes first and returns last, so that it never stands beside other weights.
    documents[-1].unlink(missing_ok=True)
    with atomic_path(weights) as partial:
        state = {name: t.cpu().contiguous().clone() for name, t in model.state_dict().items()}
        partial.write_bytes(save(state))
    contents = preprocessing | {"model": str(model).splitlines()}, privacy
    for path, content in zip(documents, contents, strict=True):
        text = json.dumps({"format": FORMAT, **content}, indent=2, ensure_ascii=False)
        write_text(path, text + "\n")
