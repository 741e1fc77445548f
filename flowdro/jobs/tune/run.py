"""The steps of `tune` that read the data: planning, training candidates, and releasing the best.

None of them prints, logs or times anything, since that could tell the number of candidates.
"""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from flowdro import storage
from flowdro.api.private import Guarantee
from flowdro.base.errors import InputError, RunError
from flowdro.base.text import name_key
from flowdro.datamodules.core.iteration import drawn, labels
from flowdro.datamodules.core.samples import StreamedSamples
from flowdro.datamodules.formats.tables.file import open_table
from flowdro.jobs.pareto.algorithms.dpsgd import DPSGDTraining, network_arguments
from flowdro.jobs.pareto.algorithms.dpsgd_data import TrainingData
from flowdro.jobs.pareto.algorithms.dpsgd_setup import training_on
from flowdro.jobs.pareto.checkpoint import TrialCheckpoint
from flowdro.jobs.release.folder import write_release
from flowdro.jobs.tune.candidates import PublicFacts, well_chosen
from flowdro.jobs.tune.config import TuneConfig
from flowdro.jobs.tune.plan import Plan, make_plan
from flowdro.privacy.dp.metrics import error_rate, outputs
from flowdro.privacy.dp.public_schema import template
from flowdro.privacy.dp.sgd.clipping import trainable
from flowdro.privacy.pareto.axes import corners
from flowdro.privacy.pareto.space import Settings
from flowdro.training.devices import choose_device

PLAN = "checkpoints/plan.json"


def plan(config: TuneConfig) -> Plan:
    """Check the data, the model and the candidates together, and draw the secret count."""
    if config.source.contents.is_table and config.schema is None:
        raise InputError(_schema_needed(config))
    training, axes = _outline(config), config.space.axes()
    front = None if config.front is None else Path(config.front).expanduser()
    facts = PublicFacts(len(training.train), 1, None, axes, front)
    network = training.network(well_chosen(facts, config.epsilon or 0))
    facts = replace(facts, parameters=sum(p.numel() for p in trainable(network).values()))
    if config.model is None and len(list(network.parameters())) == 2:
        facts = replace(facts, input_norm=_input_norm(training))
    found = make_plan(
        facts,
        config.epsilon or 0,
        training.delta,
        config.candidates,
        noised=config.val_data is None,
        seed=config.seed,
    )
    for settings in [*corners(axes)] or [{}]:
        training.check(found.candidates[0] | settings | {"lot_size": 1})
    return found


def train_candidates(config: TuneConfig, worker: int = 0, workers: int = 1) -> None:
    """Train and score this worker's share of the candidates that are not finished."""
    folder, training = config.private_folder, _training(config)
    chosen = Plan.load(folder / PLAN)

    def score(network: nn.Module) -> float:
        if chosen.selection is None:
            return 0.0
        if chosen.selection.score_noise is None:
            return error_rate(*outputs(network, training.val))
        noise = np.random.default_rng().normal(0, chosen.selection.score_noise)
        return error_rate(*outputs(network, training.train)) + noise / len(training.train)

    for index in range(worker, len(chosen.draws), workers):
        _train_once(
            _outcome(folder, index), training, chosen.candidates[chosen.draws[index]], score
        )


def release_best(config: TuneConfig) -> None:
    """Train on from the candidate with the least score, and write it to the destination."""
    folder = config.private_folder
    chosen = Plan.load(folder / PLAN)
    best, error, weights = _best([_outcome(folder, index) for index in range(len(chosen.draws))])
    settings = (chosen.finals or chosen.candidates)[chosen.draws[best]]
    training = _training(config) if chosen.finals else _outline(config)
    if chosen.finals:
        _train_once(final := _outcome(folder, "final"), training, settings, lambda _: 0.0, weights)
        *_, weights = _best([final])
    network = training.network(settings)
    network.load_state_dict(weights)

    privacy = asdict(Guarantee.of(training.mechanism(settings), training.delta))
    total, tuning = privacy["epsilon"], dict[str, Any]()
    if chosen.selection is not None:
        total = chosen.selection.epsilon(training.delta, {*map(training.mechanism, chosen.finals)})
        tuning = {"selection": asdict(chosen.selection), "error": error}
        for name, listed in (("candidates", chosen.candidates), ("finals", chosen.finals)):
            tuning[name] = [each | {"steps": training.mechanism(each).steps} for each in listed]
    privacy |= {
        "total_epsilon": total,
        "settings": settings,
        "caveats": [*training.warnings, *_caveats(config)],
        "tuning": {"epsilon": max(total - privacy["epsilon"], 0.0), **tuning},
    }
    arguments = network_arguments(settings)
    write_release(config.destination, config, network, arguments, training.preprocessing, privacy)


def _train_once(
    path: Path,
    training: DPSGDTraining,
    settings: Settings,
    score: Callable[[nn.Module], float],
    start: storage.Tensors | None = None,
) -> None:
    """Store the weights and their score at `path`, unless an earlier attempt has done so."""
    if path.exists():
        return
    with TrialCheckpoint(path.with_suffix(""), secret=True) as checkpoint:
        try:
            (network,) = training.fit(settings, 1, np.random.default_rng(), checkpoint, start=start)
        except RunError:  # It has diverged, which its noisy weights show.
            storage.TUNING.write_tensors(path, {}, {"error": None})
            return
    storage.TUNING.write_tensors(path, network.state_dict(), {"error": score(network)})
    shutil.rmtree(path.with_suffix(""), ignore_errors=True)


def _best(outcomes: list[Path]) -> tuple[int, float, storage.Tensors]:
    """The index, the score and the weights of the outcome with the least score."""
    errors = []
    for path in outcomes:
        if not path.exists():
            raise RunError(
                f"a worker ended before its work was done; see {path.parents[1] / 'logs'}. The "
                "same command goes on from there."
            )
        error = storage.TUNING.read_tensors(path)[1]["error"]
        errors.append(math.inf if error is None else error)
    if errors[best := int(np.argmin(errors))] == math.inf:
        raise RunError(
            "DP-SGD ended with weights that are not finite. Check the loss for NaN or infinity, "
            "or lower --space.learning_rate, and run again with --overwrite."
        )
    return best, errors[best], storage.TUNING.read_tensors(outcomes[best])[0]


def _outcome(folder: Path, name: int | str) -> Path:
    return folder / "outcomes" / f"candidate-{name}.safetensors"


def _training(config: TuneConfig) -> DPSGDTraining:
    return training_on(config, _data(config, TrainingData.read(config)), config.privacy.delta)


def _data(config: TuneConfig, data: TrainingData) -> TrainingData:
    """The data with its fixed features, which for the user's rows lie in the private folder."""
    train = data.splits.train
    # Any held-out part that the user has not named as public is not looked at.
    val = data.splits.test if config.val_data else train
    data = replace(data, splits=replace(data.splits, val=val, test=val))
    folder = None if config.source.is_built_in else config.private_folder / "checkpoints/features"
    return data.with_features(choose_device(config.trainer.accelerator), folder)


def _outline(config: TuneConfig) -> DPSGDTraining:
    """The training, for all but running it: only a few images have their features computed."""
    data = TrainingData.read(config)
    if config.features is not None:
        every, few = data.splits.train, drawn(data.splits.train, 4)
        data = _data(config, replace(data, splits=replace(data.splits, train=few, test=few)))
        x = data.splits.train.batch(torch.arange(len(few)))[0]
        train = StreamedSamples(lambda rows: x[rows % len(x)], labels(every))
        data = replace(data, splits=replace(data.splits, train=train))
    return training_on(config, data, config.privacy.delta)


def _input_norm(training: DPSGDTraining) -> float:
    """How long an input may be expected to be, from its kind and shape alone."""
    given, size = training.preprocessing, training.train[0][0].numel()
    # Fixed features have variance 1, a schema's columns a length of up to 1, and pixels about ⅓.
    return math.sqrt(size if given["features"] else len(given["columns"]) or size / 8)


def _schema_needed(config: TuneConfig) -> str:
    label, loader = config.label or "", config.loader
    table = open_table(config.source.files()[0], [label], loader.separator, loader.encoding)
    table.index(label)
    columns = (name for name in table.names if name_key(name) != name_key(label))
    return (
        "a table needs a public --schema, since ranges and categories that come from its rows "
        "would lie outside ε. Fill in this one without looking at the rows, remove the columns "
        f"that are no features, and save it as schema.yaml:\n\n{template(columns)}"
    )


def _caveats(config: TuneConfig) -> Iterator[str]:
    source = config.source
    described = "the schema" if config.schema else "the samples' shape, the set of classes"
    yield (
        f"Taken as public: the number of rows, {described}, and how the file is written: its "
        "encoding, separators and types."
    )
    yield "ε protects one row. A person with k rows has an ε of about k times as much."
    if config.max_samples is not None:
        yield "The data set is the rows that --max_samples drew."
    if config.val_data is not None:
        yield "The rows of --val_data are taken as public, and are not protected."
    if config.front is not None:
        yield "The search that --front names is taken to have read only public data."
    if source.is_datamodule:
        yield (
            "Whatever the datamodule learns from its data, such as a scaling, is not covered, and "
            "its training loader must draw no row twice."
        )
    if config.weights is not None or config.features not in (None, "scattering"):
        yield "The pretrained weights are taken not to depend on the private rows."
    yield "Every other model or figure from the same rows adds its own ε, as does a second try."
    yield (
        "Not covered, and so not to be published: how long the run took, a scheduler's record of "
        "it, any error message, and the private folder of an unfinished run."
    )
    yield "The noise is floating-point, from generators that are not cryptographically secure."
