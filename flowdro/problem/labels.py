"""The labels that a library call was given, as classes or quantities."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.base import is_regressor as is_regression
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.core.labels import Labels


def read_labels(values: np.ndarray, model: Any, loss: object) -> tuple[list[str] | None, Tensor]:
    """The class names, or None for quantities; and the labels as tensors hold them."""
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if pd.isna(values).any():
        raise InputError("some labels are missing. Leave out those rows.")
    is_regressor = isinstance(model, BaseEstimator) and is_regression(model)
    classifies = hasattr(model, "classes_") or loss in ("cross-entropy", "binary")
    if loss in ("mse", "mae") or is_regressor or (values.dtype.kind == "f" and not classifies):
        return None, torch.tensor(values.astype(np.float32))
    distinct = np.unique(values)
    if values.dtype.kind in "iuf" and distinct[0] >= 0 and not (distinct % 1).any():
        distinct = np.arange(max(int(distinct[-1]) + 1, 2)) if distinct[-1] < 1000 else distinct
    classes = [*map(str, [False, True] if values.dtype.kind == "b" else distinct)]
    return classes, Labels(classes, []).encode(values.astype(str), "the labels")
