"""The files of `--reference` and `--history`, read as the data was."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowdro.ambiguity.history.past import by_domain, with_training_rows_apart
from flowdro.ambiguity.population import inputs_of, own_samples
from flowdro.ambiguity.reference.compare import compared
from flowdro.assessment.aim import checked_weights
from flowdro.assessment.breakdown import column_place
from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.labels import Labels
from flowdro.datamodules.formats.tables.label_column import label_values, unlabelled
from flowdro.datamodules.formats.tables.rows import TableRows, open_like
from flowdro.datamodules.rewrite import read_like
from flowdro.jobs.attack.config import AttackConfig
from flowdro.problem.problem import Problem
from flowdro.problem.real_data import PastData, RealSample

_COMPARED_SAMPLES = 1 << 16


def with_real_data(problem: Problem, config: AttackConfig) -> Problem:
    """The problem with the reference and the history that the settings name."""
    files = config.files()
    if config.reference is not None:
        data: TableRows | Tensor = examples(problem.train, _COMPARED_SAMPLES)[0].cpu()
        if problem.rows is not None:
            # Samples hold the mean in place of a gap.
            data = TableRows.read(files["data"], problem.schema)
        sample = _read(files["reference"], problem, config)
        problem = replace(problem, reference=compared(sample, data, problem))
    if config.domain is not None:
        problem = replace(problem, history=_history(problem, config, config.domain))
    return problem


def weights_in(rows: TableRows | None, config: AttackConfig) -> Tensor | None:
    """The column of these rows that `sample_weight` names."""
    if config.sample_weight is None:
        return None
    place = column_place(rows, config.sample_weight, "--sample_weight")
    assert rows is not None
    source = f"the column {config.sample_weight!r}"
    return checked_weights(rows.frame.iloc[:, place], len(rows.frame), source)


def _history(problem: Problem, config: AttackConfig, column: str) -> PastData:
    files = config.files()
    if config.history is not None:
        samples = [_read(files["history"], problem, config)]
    elif config.test_data is not None:
        seen, unseen = (_read(files[key], problem, config) for key in ("data", "test_data"))
        samples = [replace(seen, trained_on=True), unseen]
    else:
        whole = _read(files["data"], problem, config)
        assert isinstance(whole.x, TableRows)
        assert problem.rows is not None
        is_test = torch.from_numpy(np.isin(whole.x.lines, problem.rows.lines))
        samples = [replace(whole.where(~is_test), trained_on=True), whole.where(is_test)]
    past = by_domain([(each, _cells(each, column)) for each in samples], column, config.ordered)
    if config.history is None:
        return past
    training = torch.cat([inputs_of(part).cpu() for part in (problem.train, problem.val)])
    return with_training_rows_apart(past, training, RealSample("", own_samples(problem)).samples)


def _cells(sample: RealSample, column: str) -> pd.Series:
    assert isinstance(sample.x, TableRows)
    return sample.x.frame.iloc[:, column_place(sample.x, column, f"--domain in {sample.name}")]


def _read(path: Path, problem: Problem, config: AttackConfig) -> RealSample:
    schema = problem.schema
    if schema.columns is None:
        try:
            return RealSample(path.name, *read_like(path, schema, needs_labels=True))
        except InputError:  # If it is not for want of labels, it recurs.
            return RealSample(path.name, *read_like(path, schema, needs_labels=False))
    rows = TableRows.read(path, schema)
    return RealSample(path.name, rows, _labels(path, problem), weights_in(rows, config))


def _labels(path: Path, problem: Problem) -> Tensor | None:
    """Each row's label, with −1 or NaN where it has none."""
    schema, classes = problem.schema, problem.schema.classes and problem.classes
    table, decimal = open_like(path, schema)
    place = table.find(schema.reading["label"])
    if place is None:
        return None
    is_given = ~table.frame.index.isin(unlabelled(table, place, classes))
    if not is_given.any():
        return None
    given = table.on_lines(table.frame.index[is_given])
    values = label_values(given, place, decimal, Labels(classes, []), schema.label_origin)
    labels = values.new_full([len(is_given)], -1 if classes else np.nan)
    return labels.masked_scatter(torch.from_numpy(is_given), values)
