"""A risk of data without labels, in the form that every library call takes."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.models.risks import SampleRisk, as_module
from flowdro.problem.preflight import frozen_copy

_TRIED_SAMPLES = 256


def is_unlabelled(data: Any) -> bool:
    """Whether the data is the samples alone."""
    return isinstance(data, Tensor | np.ndarray | pd.DataFrame)


def as_labelled(risk: Any, data: Any, loss: Any) -> tuple[SampleRisk, tuple[Tensor, Tensor]]:
    """The risk as a model, and the samples with labels that nothing reads.

    The model's loss is `own_value`.
    """
    if loss is not None:
        raise InputError("the data has no labels for a loss to read. Give it as (x, y).")
    if not callable(risk):
        raise InputError(f"the data has no labels. Give it as (x, y) for a {type(risk).__name__}.")
    x = data.detach() if isinstance(data, Tensor) else torch.tensor(np.asarray(data, np.float32))
    if x.ndim < 2 or len(x) < 2:
        raise InputError(
            f"the data has shape {tuple(x.shape)}. Give two samples or more, in shape (n, values)."
        )
    x = x.float()
    tried = frozen_copy(risk, x.device) if isinstance(risk, nn.Module) else risk
    return as_module(risk, tried, x[:_TRIED_SAMPLES]), (x, x.new_zeros(len(x)))
