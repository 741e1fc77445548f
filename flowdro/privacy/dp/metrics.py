"""Errors of a classifier on held-out data, each in [0, 1]."""

from collections.abc import Callable

import torch
from scipy.stats import rankdata
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import in_order
from flowdro.datamodules.core.samples import Samples
from flowdro.models.backends import in_float32
from flowdro.models.copying import copied

Metric = Callable[[Tensor, Tensor], float]


def error_rate(output: Tensor, y: Tensor) -> float:
    return _mistakes(output, y).mean().item()


def balanced_error(output: Tensor, y: Tensor) -> float:
    """The mean, over the classes present, of each one's error rate."""
    mistakes = _mistakes(output, y)
    return torch.stack([mistakes[y == label].mean() for label in y.unique()]).mean().item()


def auc_error(output: Tensor, y: Tensor) -> float:
    """1 − the area under the ROC curve; beyond two classes, the mean of one against rest."""
    labels = y.unique().tolist()
    if len(labels) < 2:
        raise InputError("the AUC needs two classes in the held-out data. Hold out more of it.")
    logits = as_logits(output).double()
    areas = []
    for label in labels:
        # Log-odds keep their order where probabilities round to 1.
        rest = logits.index_fill(1, torch.tensor([label]), -torch.inf).logsumexp(dim=1)
        ranks, member = rankdata((logits[:, label] - rest).numpy()), (y == label).numpy()
        areas.append((ranks[member].mean() - (member.sum() + 1) / 2) / (~member).sum())
    return float(1 - sum(areas) / len(areas))


METRICS: dict[str, Metric] = {"error": error_rate, "balanced": balanced_error, "auc": auc_error}


@torch.no_grad()
@in_float32()
def outputs(model: nn.Module, data: Samples) -> tuple[Tensor, Tensor]:
    """The model's outputs on all of `data` and the labels, on the CPU."""
    # A layer may remember what it sees, and the model may yet be released.
    model = copied(model).eval()
    like = next(model.parameters())
    pairs = ((model(x.to(like)).cpu(), y.cpu()) for _, x, y in in_order(data, 1024, like.device))
    results, labels = zip(*pairs, strict=True)
    return torch.cat(results), torch.cat(labels)


def as_logits(output: Tensor) -> Tensor:
    """One column for each class. A single output is the logit of class 1 against class 0."""
    output = output.reshape(len(output), -1)
    return torch.cat([torch.zeros_like(output), output], dim=1) if output.shape[1] == 1 else output


def _mistakes(output: Tensor, y: Tensor) -> Tensor:
    logits = as_logits(output)
    return ((logits.argmax(dim=1) != y) | logits.isnan().any(dim=1)).double()
