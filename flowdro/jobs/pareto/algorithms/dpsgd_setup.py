"""DP-SGD: the data, the model and the loss, all tried together before the first trial."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowdro.base.imports import is_spec
from flowdro.datamodules.core.splits import Splits
from flowdro.jobs.pareto.algorithms.dpsgd import DPSGDTraining
from flowdro.jobs.pareto.algorithms.dpsgd_data import TrainingData
from flowdro.jobs.pareto.algorithms.own import function
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.models.copying import copied
from flowdro.models.loading.user import load_model
from flowdro.privacy.dp import accounting
from flowdro.privacy.dp.metrics import METRICS
from flowdro.privacy.dp.sgd.ghost_clipping import is_fastest_on_cpu, linear_stack
from flowdro.privacy.dp.sgd.losses import as_loss
from flowdro.privacy.pareto.axes import corners
from flowdro.privacy.pareto.space import Axis, Categorical, Integer, Real
from flowdro.privacy.tuning.candidates import network_arguments
from flowdro.training.devices import choose_device, device_name

_METRIC_NAMES = {"error": "error rate", "balanced": "balanced error", "auc": "1 − AUC"}


def prepare(config: ParetoConfig) -> DPSGDTraining:
    """DP-SGD, on the data and the device of the config."""
    privacy = config.privacy
    if privacy.order is not None:
        accounting.check_order(privacy.order)
    data = TrainingData.read(config).with_features(choose_device(config.trainer.accelerator))
    splits, is_built_in = data.splits, config.source.is_built_in
    build, n = _builder(config, splits), len(splits.train)
    device = _device(config, build, splits)
    delta = privacy.delta or (1e-5 if is_built_in else accounting.default_delta(n))
    return DPSGDTraining(
        build=build,
        train=splits.train.to(device),
        val=splits.val.to(device),
        test=splits.test.to(device),
        units=data.units,
        loss=as_loss(function(config.loss) if is_spec(config.loss) else config.loss),
        metric=METRICS[config.error.metric],
        sampling=privacy.sampling or ("fixed" if is_built_in else "poisson"),
        delta=delta,
        order=privacy.order,
        device=device,
        length="epochs",
        hardware=device_name(device),
        warnings=accounting.delta_warnings(delta, n),
        preprocessing=data.preprocessing,
        axes=_default_axes(n),
        error_name=_METRIC_NAMES[config.error.metric],
        searched_on=f"{len(splits.val):,} validation samples",
        reported_on=f"{len(splits.test):,} test samples",
        caveats=list(_caveats(config, splits)),
        notes=[] if is_built_in else splits.notes,
        glossary={
            "majority class": "Always naming the commonest class of the training data.",
            "non-private": "One run of plain Adam on the network of the most accurate trial, with "
            "its learning rate and its stop chosen on the validation data.",
        },
    )


def _device(config: ParetoConfig, build: Callable[..., nn.Module], splits: Splits) -> torch.device:
    device = choose_device(config.trainer.accelerator)
    if device.type != "cpu" and config.trainer.accelerator == "auto":
        networks = (
            build(**each) for each in [*corners(network_arguments(config.space.axes()))] or [{}]
        )
        if all(is_fastest_on_cpu(network, len(splits.schema.shape)) for network in networks):
            return choose_device("cpu")
    return device


def _builder(config: ParetoConfig, splits: Splits) -> Callable[..., nn.Module]:
    spec, schema = config.model, splits.schema
    if spec is None:
        return partial(linear_stack, math.prod(schema.shape), len(schema.classes or ()))
    weights = None if config.weights is None else Path(config.weights).expanduser()

    def build(**searched: Any) -> nn.Module:
        # A spec may name one ready-made model, which every run must find untrained.
        return copied(load_model(spec, config.model_args | searched, weights))

    return build


def _default_axes(n: int) -> dict[str, Axis]:
    return {
        "epochs": Integer(1, 64, log=True),
        "lot_size": Integer(min(16, math.ceil(n / 4)), min(1024, max(n, 2)), log=True),
        "learning_rate": Real(1e-3, 1, log=True),
        "clip": Real(0.1, 10, log=True),
        "noise_multiplier": Real(0.5, 32, log=True),
        "optimizer": Categorical(["sgd"]),
    }


def _caveats(config: ParetoConfig, splits: Splits) -> Iterator[str]:
    if not config.source.is_built_in and config.schema is None:
        if splits.schema.kind == "table":
            yield (
                "Outside ε: the choice of columns, their means and spreads (which scale them and "
                "fill gaps), their categories and the classes all come from the private rows. "
                "flowdro release needs them in a public --schema."
            )
        elif config.loader.classes is None:
            yield "Outside ε: the classes come from the private labels. Give --loader.classes."
        if config.source.is_datamodule:
            yield (
                "Outside ε: whatever your datamodule learns from the data, such as a scaling. "
                "ε also needs its training loader to draw no record twice."
            )
        else:
            yield "Outside ε: the division into training and held-out data reads the labels."
        if config.source.format and splits.schema.kind != "table":
            yield "Outside ε: the inputs' size and scale, and any statistics you applied to them."
    if config.weights is not None or config.features not in (None, "scattering"):
        yield "ε holds only if the pretrained weights do not depend on the private data."
    yield (
        f"ε protects one of the {len(splits.train):,} training records, whose number is taken as "
        "public. It protects no validation or test record, and a person with several records less."
    )
