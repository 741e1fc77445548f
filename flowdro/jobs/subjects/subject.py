"""The data, the model and the space, all tried before any flow is trained."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowdro.api.problems import aim, domain_of, space_for
from flowdro.base.errors import InputError
from flowdro.base.imports import is_spec, resolve
from flowdro.datamodules.samples import Samples
from flowdro.datamodules.schema import Schema
from flowdro.datamodules.sources import open_data
from flowdro.jobs.subjects.config import SubjectConfig
from flowdro.models.modes import frozen_names
from flowdro.models.networks import build_network
from flowdro.models.user import load_model
from flowdro.models.weights import load_weights
from flowdro.models.wrappers import Encoded, Normalized, TensorOutput
from flowdro.training.batches import examples
from flowdro.training.config import EncoderConfig
from flowdro.training.flows import Problem
from flowdro.training.isolation import seeded
from flowdro.training.pretraining import pretrain_model
from flowdro.training.workshop import Workshop
from flowdro.transport.config import FlowConfig
from flowdro.transport.domain import Domain
from flowdro.transport.flow import check_field


@dataclass(frozen=True)
class Subject:
    """What is attacked. `seconds` is the time that its pretraining took, whenever that was.

    The target is frozen whole, so `frozen` names the parameters that came frozen.
    """

    problem: Problem
    test: Samples
    schema: Schema
    loss: str
    notes: list[str]
    seconds: dict[str, float]
    frozen: frozenset[str] = frozenset()

    def class_name(self, index: int) -> str:
        """The name of a class. A model may know more classes than its data shows."""
        names = self.schema.classes or []
        return names[index] if index < len(names) else str(index)


def load_subject(
    config: SubjectConfig,
    workshop: Workshop,
    *,
    objective: str,
    flow: FlowConfig,
    encoder: EncoderConfig,
) -> Subject:
    """Read the data, load or pretrain the model and the encoder, and check them together."""
    workshop.watcher.begin("data")
    splits, device = open_data(config.source), workshop.device
    train, val, test = (part.to(device) for part in (splits.train, splits.val, splits.test))
    workshop.watcher.end("data")
    schema, provenance, seconds = splits.schema, config.provenance(), {}

    domain = _pixel_domain(config, schema) if config.normalized else domain_of(schema)
    domain.check(examples(train, 256)[0].cpu())
    if encoder.kind == "none":
        check_field(flow, schema.shape)
    if objective == "error" and schema.classes is None:
        raise InputError("the labels are quantities, with no classes to get wrong; use 'risk'.")
    loss = config.loss or ("cross-entropy" if schema.classes else "mse")
    function = _function(loss) if is_spec(loss) else loss

    name = _suitable_model(schema) if config.model == "auto" else config.model
    if is_spec(config.model):
        # A factory may draw random weights, and a resumed run must get the same ones.
        with seeded(config.pretrain.seed, device):
            model = _users_model(config, schema)
    elif config.weights is not None:
        with seeded(config.pretrain.seed, device):
            x, y = (part.cpu() for part in examples(train, 2))
            model = build_network(name, schema, x, y, config.pretrain.width)
        load_weights(model, Path(config.weights).expanduser())
    else:
        model, seconds["model"] = pretrain_model(
            name, config.pretrain, train, schema, workshop, provenance
        )
    target, goal = aim(model, function, objective, domain, [train, val, test], device)
    space, spent = space_for(encoder, train, domain, workshop, provenance)
    if spent:
        seconds["encoder"] = spent
    problem = Problem(target, goal, space, train, val)
    return Subject(problem, test, schema, loss, splits.notes, seconds, frozen_names(model))


def _users_model(config: SubjectConfig, schema: Schema) -> nn.Module:
    weights = None if config.weights is None else Path(config.weights).expanduser()
    model = load_model(config.model, config.model_args, weights)
    if config.mean and config.std and not config.normalized:
        model = Normalized(model, config.mean, config.std)
    if config.encode is not None:
        model = Encoded(model, _function(config.encode), schema)
    return TensorOutput(model, len(schema.classes) if schema.classes else None)


def _function(spec: str) -> Any:
    if not callable(function := resolve(spec)):
        raise InputError(f"{spec} is a {type(function).__name__}; name a function.")
    return function


def _suitable_model(schema: Schema) -> str:
    if schema.kind != "image" or min(schema.shape[1:]) < 12:
        return "mlp"
    return "lenet" if math.prod(schema.shape) <= 1024 else "convnet"


def _pixel_domain(config: SubjectConfig, schema: Schema) -> Domain:
    """The domain of data that is (pixels − mean) / std, with distances counted in pixels."""
    shape = (-1,) + (1,) * (len(schema.shape) - 1)
    mean, std = (torch.tensor(values).view(shape) for values in (config.mean, config.std))
    if not {len(mean), len(std)} <= {1, schema.shape[0]}:
        raise InputError(
            f"--mean has {len(mean)} values and --std {len(std)}, but the data has "
            f"{schema.shape[0]} channel(s). Give one value for each channel, or one for all."
        )
    bounds = config.bounds or ((0, 1) if len(schema.shape) > 1 else (-math.inf, math.inf))
    lower, upper = ((bound - mean) / std for bound in bounds)
    return Domain(schema.shape, center=-mean / std, scale=1 / std, lower=lower, upper=upper)
