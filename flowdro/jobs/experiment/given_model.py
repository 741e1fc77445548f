"""The model that a job's settings name: the user's own, or a built-in one with given weights."""

from functools import partial
from typing import Any

from torch import nn

from flowdro import storage
from flowdro.base.errors import InputError
from flowdro.base.imports import is_spec, resolve
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.samples import Samples
from flowdro.datamodules.core.schema import Schema
from flowdro.jobs.experiment.config import ExperimentConfig
from flowdro.models.lipschitz import plain_network
from flowdro.models.loading.estimators import load_any_model, load_booster
from flowdro.models.loading.user import load_model
from flowdro.models.loading.weights import load_weights
from flowdro.models.networks import build_network
from flowdro.models.wrappers import Encoded, Normalized, TensorOutput


def lipschitz_network(config: ExperimentConfig, schema: Schema) -> nn.Module | None:
    """That of the weights, if the defence `lipschitz` saved them. It stands in for any model."""
    path = config.files().get("weights")
    if path is None or not storage.DEFENDED_MODEL.holds(path):
        return None
    tensors, facts = storage.DEFENDED_MODEL.read_tensors(path)
    if facts.get("defence") != "lipschitz":
        return None
    load_weights(model := plain_network(schema, tensors), path)
    return model


def given_model(
    config: ExperimentConfig, name: str, schema: Schema, train: Samples, any_kind: bool
) -> Any:
    """The user's model, or a built-in one with the user's weights; or else None."""
    model: Any = None
    weights = config.files().get("weights")
    if config.model_file is not None:
        model = load_booster(config.model_file)
    elif is_spec(config.model):
        load = (
            load_any_model if any_kind and weights is None else partial(load_model, weights=weights)
        )
        model = load(config.model, config.model_args)
    elif weights is not None:
        x, y = (part.cpu() for part in examples(train, 2))
        load_weights(model := build_network(name, schema, x, y, config.pretrain.width), weights)
        return model
    if not isinstance(model, nn.Module):
        if model is not None and (not any_kind or config.mean or config.encode):
            raise InputError(
                f"{config.model} is no torch module. Only flowdro attack takes such a model, and "
                "without --mean, --std and --encode."
            )
        return model
    if config.mean and config.std and not config.normalized:
        model = Normalized(model, config.mean, config.std)
    if config.encode is not None:
        model = Encoded(model, function_named(config.encode), schema)
    return TensorOutput(model, len(schema.classes) if schema.classes else None)


def function_named(spec: str) -> Any:
    if not callable(function := resolve(spec)):
        raise InputError(f"{spec} is a {type(function).__name__}; name a function.")
    return function
