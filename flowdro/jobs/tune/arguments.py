"""A config as the arguments of `flowdro.tune`."""

from dataclasses import replace
from typing import Any

from flowdro.base.errors import InputError
from flowdro.base.imports import is_spec, users_code
from flowdro.datamodules.adapters.user_module import module_parts
from flowdro.datamodules.core.partition import capped, joined
from flowdro.datamodules.sources import open_data
from flowdro.jobs.pareto.algorithms.own import function
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.trial_store import TrialStore
from flowdro.jobs.tune.config import TuneConfig
from flowdro.privacy.pareto.axes import corners
from flowdro.privacy.pareto.front import Front
from flowdro.privacy.pareto.objectives import privacy_and_error
from flowdro.privacy.pareto.space import Settings
from flowdro.runs.folder import RunFolder
from flowdro.settings.stored import StoredSettings


def arguments(config: TuneConfig) -> dict[str, Any]:
    """All but `store` and `dry_run`."""
    source, loader = config.source, config.loader
    data: Any = config.data
    if source.is_built_in:
        splits = open_data(replace(source, max_samples=None))
        data = capped(joined(splits.train, splits.val), source).loaded()
        loader = replace(loader, classes=splits.schema.classes)
    elif source.is_datamodule:
        with users_code(source.data, f"reading {source.data}"):
            data = module_parts(source).samples("train")
        loader = replace(loader, drop=[])
    passed = ("epsilon", "schema", "label", "person", "metric", "model", "model_args", "weights")
    passed_too = ("features", "candidates", "val_data", "seed")
    return {key: getattr(config, key) for key in (*passed, *passed_too)} | {
        "data": data,
        "loader": loader,
        "delta": config.privacy.delta,
        "loss": function(config.loss) if is_spec(config.loss) else config.loss,
        "space": config.space.axes(),
        "front": _front(config.front, config.epsilon or 0) if config.front else (),
        "accelerator": config.trainer.accelerator,
    }


def _front(folder: str, epsilon: float) -> list[Settings]:
    """The best point within ε of each training of a public search, best first."""
    run = RunFolder.open(folder)
    config = StoredSettings.of(run, ParetoConfig).config(ParetoConfig)
    if config.algorithm != "dpsgd" or config.privacy.order is not None:
        raise InputError(f"{run.path} is no search over DP-SGD by ε at δ. Give another --front.")
    trials = TrialStore(run.path).trials()
    best = [Front([trial], privacy_and_error()).best(epsilon=epsilon) for trial in trials]
    points = sorted(filter(None, best), key=lambda point: point.values["error"])
    if not points:
        raise InputError(f"no trial in {run.path} has ε ≤ {epsilon:.3g}. Search with more noise.")
    fixed = {"optimizer": "sgd"} | next(corners(config.space.axes()), {})
    return [
        {key: value for key, value in (fixed | point.settings).items() if key != "noise_multiplier"}
        for point in points
    ]
