"""Correcting the intercept, so that predictions are unbiased on average.

Clipping shortens the gradients of a rare class most, and so lowers its probabilities. A few Newton
steps on the intercept, each from one noised sum over the rows, undo that.
"""

import math

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import softmax
from torch import Tensor, nn

from flowdro.models.copying import copied
from flowdro.privacy.dp.noise import noised
from flowdro.privacy.dp.sgd.clipping import trainable


def logit_offsets(
    logits: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    noise: float,
    rounds: int,
    rng: Generator,
) -> np.ndarray:
    """What to add to each class's logit, so that its mean probability is its share of the rows."""
    offsets, wanted = np.zeros(logits.shape[1]), np.eye(logits.shape[1])[y]
    # A row adds y − p and p·(1 − p), whose squared norms are at most 2 and ⅛.
    std = noise * math.sqrt(2 + 1 / 8)
    # The Hessian is twice its diagonal for two classes, and for more between once and twice.
    damping = 1 / 2 if len(offsets) == 2 else 2 / 3
    for _ in range(rounds):
        p = softmax(logits + offsets, axis=1)
        residual, curvature = noised(weights @ np.stack([wanted - p, p * (1 - p)]), std, rng)
        offsets += (damping * _shrunk(residual, std) / curvature.clip(min=std)).clip(-1, 1)
    return offsets


def quantity_offset(
    outputs: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    noise: float,
    rounds: int,
    rng: Generator,
) -> np.ndarray:
    """What to add to predictions from −1 to 1, so that their mean is that of the labels."""
    offset = np.zeros(1)
    # A row adds its residual, which is at most 2, and a count of 1.
    std = noise * math.sqrt(5)
    for done in range(rounds):
        residuals = y.clip(-1, 1) - (outputs[:, 0] + offset).clip(-1, 1)
        total, count = noised(np.array([weights @ residuals, weights.sum()]), std, rng)
        # The first step is nearly exact, so the later ones mostly average its noise away.
        offset += _shrunk(total, std) / max(count, 4 * std) / (done + 1)
    return offset


@torch.no_grad()
def output_bias(network: nn.Module, x: Tensor) -> Tensor | None:
    """The parameter that is added to the outputs as they are, if the network has one."""
    trial = copied(network).eval()
    before = trial(x).reshape(len(x), -1)
    shift = torch.arange(1, before.shape[1] + 1).to(before) / before.shape[1]
    for name, parameter in reversed(trainable(trial).items()):
        if parameter.shape == shift.shape:
            parameter.add_(shift)
            moved = trial(x).reshape(len(x), -1) - before - shift
            parameter.sub_(shift)
            # A final log-softmax moves all logits alike, which changes no probability.
            common = moved[:, :1] if len(shift) > 1 else 0
            if (moved - common).abs().max() < 1e-3:
                return network.get_parameter(name)
    return None


def _shrunk(values: np.ndarray, std: float) -> np.ndarray:
    """Towards 0 as far as noise could explain them, so that an unbiased model is left alone."""
    return values * (1 - std**2 / np.maximum(values**2, std**2))
