"""The two errors between which a private classifier should fall."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from flowdro.datamodules.core.iteration import labels
from flowdro.datamodules.core.samples import Samples
from flowdro.models.copying import copied
from flowdro.models.modes import start_training
from flowdro.privacy.dp.metrics import Metric, outputs
from flowdro.privacy.dp.sgd.losses import ClippedLoss

LEARNING_RATES = (1e-3, 1e-2, 1e-1)
LOT_SIZE = 128
# A round is an epoch, or more where an epoch is too short to show progress.
ROUND_STEPS, MAX_ROUNDS, PATIENCE = 200, 30, 3


def non_private_error(
    model: nn.Module, splits: list[Samples], loss: ClippedLoss, metric: Metric, *rates: float
) -> tuple[float, float]:
    """The validation and test errors of plain Adam, whose rate and stop the former choose."""
    (train, val, test), like = splits, next(model.parameters())
    least, chosen = math.inf, model
    for learning_rate in rates:
        network, errors = copied(model), []
        optimizer = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
        for _ in range(MAX_ROUNDS):
            start_training(network)
            for _ in range(math.ceil(ROUND_STEPS / math.ceil(len(train) / LOT_SIZE))):
                for indices in torch.randperm(len(train)).to(train.device).split(LOT_SIZE):
                    x, y = train.batch(indices)
                    optimizer.zero_grad()
                    loss.function(network(x.to(like)), y.to(like.device)).mean().backward()
                    optimizer.step()
            errors.append(metric(*outputs(network, val)))
            if errors[-1] < least:
                least, chosen = errors[-1], copied(network)
            if errors.index(min(errors)) < len(errors) - PATIENCE:
                break
            if errors[-1] > min(errors):
                optimizer.param_groups[0]["lr"] /= 2
    return least, metric(*outputs(chosen, test))


def majority_error(model: nn.Module, train: Samples, test: Samples, metric: Metric) -> float:
    """The test error of always naming the commonest training class, in outputs like `model`'s."""
    majority = labels(train).bincount().argmax().cpu()
    output, y = outputs(model, test)
    width = output[0].numel()
    answer = 2 * majority - 1 if width == 1 else F.one_hot(majority, width)
    return metric(answer.to(output).expand_as(output), y)
