"""A flow's architecture as JSON values, from which a saved one is built again."""

from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from flowdro.flows.config import FlowConfig, GuidedConfig
from flowdro.flows.flow import Flow, LabelEmbedding
from flowdro.flows.guided import GuidedFlow
from flowdro.models.autoencoders import CODECS
from flowdro.problem.domain import Domain
from flowdro.problem.losses import (
    CrossEntropy,
    Loss,
    LossFunction,
    OwnClassLoss,
    OwnLoss,
    RegressionLoss,
)
from flowdro.problem.model import TorchModel
from flowdro.problem.space import InputSpace, LatentSpace
from flowdro.training.config import EncoderConfig
from flowdro.training.isolation import seeded


def flow_design(flow: Flow, encoder: EncoderConfig, objective: str) -> dict[str, Any]:
    """All that `blank_flow` needs, as JSON values."""
    parts = {"flow": asdict(flow.config), "labels": _labels(flow), "encoder": asdict(encoder)}
    return parts | {"objective": objective}


def blank_flow(shape: tuple[int, ...], design: dict[str, Any]) -> Flow:
    """A flow for samples of that shape, ready to be given its tensors."""
    encoder = EncoderConfig(**design["encoder"])
    # Building networks draws random weights, which must not disturb the caller's generator.
    with seeded(0, torch.device("cpu")):
        space = InputSpace(shape)
        if encoder.kind != "none":
            codec = CODECS[encoder.kind](shape, encoder.latent, encoder.width)
            plain = encoder.plain_decoding
            space = LatentSpace(codec.shape, codec.encoder, codec.decoder, plain=plain)
        config, labels = FlowConfig(**design["flow"]), LabelEmbedding(**design["labels"])
        return Flow(config, Domain(shape), space, labels, design["objective"])


def guided_design(flow: GuidedFlow) -> dict[str, Any]:
    """All that `blank_guided_flow` needs beside the model, as JSON values."""
    loss = flow.target.loss
    return {
        "guided": asdict(flow.config),
        "blocks": len(flow.blocks),
        "labels": _labels(flow),
        "objective": flow.objective,
        "regression": [loss.power, loss.unit] if isinstance(loss, RegressionLoss) else None,
        "model": flow.learned_against,
    }


def blank_guided_flow(
    shape: tuple[int, ...], design: dict[str, Any], model: nn.Module, own_loss: LossFunction | None
) -> GuidedFlow:
    """A flow that the frozen `model` guides, ready to be given its tensors."""
    labels = LabelEmbedding(**design["labels"])
    loss: Loss = RegressionLoss(*design["regression"]) if design["regression"] else CrossEntropy()
    if own_loss is not None:
        loss = (OwnClassLoss if labels.classes else OwnLoss)(own_loss)
    config, target = GuidedConfig(**design["guided"]), TorchModel(model, loss, Domain(shape))
    with seeded(0, torch.device("cpu")):
        flow = GuidedFlow(config, target, labels, design["objective"], design["blocks"])
    flow.learned_against = design["model"]
    return flow


def _labels(flow: Flow | GuidedFlow) -> dict[str, Any]:
    return {"width": flow.labels.width, "classes": flow.labels.classes}
