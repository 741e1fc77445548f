"""Checks that a model, its data and its loss fit together, before any privacy is spent."""

import torch
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import labels
from flowdro.datamodules.core.samples import Samples, StreamedSamples
from flowdro.models.copying import copied
from flowdro.privacy.dp.sgd.losses import LOSSES, ClippedLoss
from flowdro.privacy.dp.sgd.paths import check_gradients, probe

_RESHAPES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Select")


@torch.no_grad()
def check_fit(model: nn.Module, data: Samples, loss: ClippedLoss) -> None:
    """Refuse labels that a `prepared` model cannot give, a reduced loss, and wrong gradients."""
    x, y = probe(model, data)
    # A layer may remember what it sees, and these samples must leave no trace.
    output = copied(model).eval()(x)
    if loss in LOSSES.values():
        _check_logits(output, labels(data))
        if _ends_in_sigmoid(model, x):
            raise InputError(
                "the model ends in a sigmoid, so its outputs are probabilities. Cross-entropy "
                "needs logits: remove the sigmoid, or pass your own loss."
            )
    values = loss.function(output, y)
    if getattr(values, "shape", None) != (len(x),):
        raise InputError(
            f"the loss must give one value for each sample, shape ({len(x)},) here, and gave "
            f"{tuple(getattr(values, 'shape', ()))}. Use reduction='none', and sum any other axes."
        )
    check_gradients(model, data, loss)


def with_class_labels(data: Samples) -> Samples:
    """`data`, with labels as indices if they are whole numbers in floats or in a column."""
    y = labels(data)
    if y.numel() != len(y) or (y != y.long()).any() or (y.ndim, y.dtype) == (1, torch.int64):
        return data
    return StreamedSamples(lambda at: data.stored(at.to(data.device))[0], y.flatten().long().cpu())


@torch.enable_grad()
def _ends_in_sigmoid(model: nn.Module, x: Tensor) -> bool:
    """Read from the graph of operations, since a new model's logits may lie in [0, 1] too."""
    step = copied(model).eval()(x.clone()).grad_fn
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith("Sigmoid")


def _check_logits(output: Tensor, y: Tensor) -> None:
    width = output[0].numel()
    if y.is_floating_point() or y.dim() != 1:
        raise InputError("the labels are not class indices. Give whole numbers, or your own loss.")
    if y.min() < 0 or y.max() >= max(width, 2):
        raise InputError(
            f"the labels run from {y.min()} to {y.max()}, and the model has {width} outputs. "
            "Number the classes from 0, and give the model one output for each."
        )
    sums = output.reshape(len(output), -1).sum(dim=1)
    if width > 1 and (output >= 0).all() and torch.allclose(sums, torch.ones_like(sums)):
        raise InputError(
            "the model's outputs are positive and sum to 1, so they look like probabilities. "
            "Cross-entropy needs logits: remove the final softmax, or pass your own loss."
        )
