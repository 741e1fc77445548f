"""From any model and its test data to what `evaluate` and `certify` work on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from flowdro.api.problems import AnyBounds, make_problem, schema_of
from flowdro.base.errors import InputError
from flowdro.datamodules.adapters.adapt import as_samples
from flowdro.datamodules.core.iteration import labels
from flowdro.datamodules.core.samples import TensorSamples
from flowdro.datamodules.formats.tables.in_memory import table_of
from flowdro.models.loading.estimators import is_estimator
from flowdro.models.wrappers import one_output
from flowdro.problem.labels import read_labels
from flowdro.problem.losses import LossFunction
from flowdro.problem.problem import Problem


def attack_target(
    model: Any,
    data: Any,
    loss: str | LossFunction | None,
    objective: str | None,
    bounds: AnyBounds | None,
    columns: Mapping[Any, Any] | None,
    device: torch.device,
) -> Problem:
    """A DataFrame is a table, in standard deviations; but for a torch module only with rules."""
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and hasattr(data[0], "shape")
    has_frame, is_torch = (
        is_pair and isinstance(data[0], pd.DataFrame),
        isinstance(model, nn.Module),
    )
    if not (is_torch or is_estimator(model)):
        raise InputError(f"the model is a {type(model).__name__}; give one that predicts.")
    if columns is not None and not has_frame:
        raise InputError("rules need named columns. Give the data as (DataFrame, labels).")
    classes, rows = None, None
    if is_pair and (not is_torch or columns is not None):
        classes, y = read_labels(np.asarray(data[1]), model, loss)
        if len(y) != len(data[0]) or not len(y):
            raise InputError(
                f"there are {len(data[0]):,} rows and {len(y):,} labels. Give one for each."
            )
        rows = table_of(data[0], columns or {}, shifted=not is_torch) if has_frame else None
        data = (data[0] if rows is None else rows.samples, y)
    samples = as_samples(data, "test")
    schema = schema_of(data, samples, bounds)
    if rows is not None:
        schema = replace(schema, kind="table", columns=rows.columns)
    if not (is_torch or is_pair):
        classes, y = read_labels(labels(samples).numpy(), model, loss)
        samples = TensorSamples(samples.batch(torch.arange(len(y)))[0], y)
    return make_problem(
        one_output(model, None if callable(loss) else classes) if is_torch else model,
        replace(schema, classes=classes),
        test=samples,
        rows=rows,
        loss=loss,
        objective=objective or ("error" if classes and not is_torch else "risk"),
        bounds=bounds,
        device=device,
        needs_gradients=False,
    )
