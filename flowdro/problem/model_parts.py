"""An estimator's steps and its final model, and what they make of samples."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import UnreadableError
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.models.reading import ensembles, linear
from flowdro.models.reading.trees import Ensemble, as_numbers
from flowdro.models.reading.wrappers import Unwrapped
from flowdro.problem.domain import Domain
from flowdro.problem.model_inputs import ModelInputs


class ModelParts:
    """Each part is read when it is first asked for, which may raise `UnreadableError`."""

    def __init__(
        self, model: Any, inputs: ModelInputs, rows: TableRows | None, domain: Domain
    ) -> None:
        if len(domain.shape) != 1:
            raise UnreadableError("the samples are not rows of features")
        self.model, self.inputs, self.rows, self.domain = Unwrapped.of(model), inputs, rows, domain

    @cached_property
    def is_linear(self) -> bool:
        return linear.is_linear(self.model.final)

    @cached_property
    def trees(self) -> Ensemble:
        return ensembles.read_trees(self.model.final)

    @cached_property
    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of a linear model, of shape (features, classes), and its biases."""
        return linear.read_weights(self.model.final)

    @cached_property
    def examples(self) -> Tensor:
        """All the samples of a table, or else one of zeros."""
        return torch.zeros(1, *self.domain.shape) if self.rows is None else self.rows.numbered()

    def examples_with(self, at: int) -> Tensor:
        """The `examples` in which this coordinate is no missing number."""
        if self.rows is None:
            return self.examples
        return self.examples[np.flatnonzero(~np.isnan(self.rows.values[:, at]))]

    @cached_property
    def positions(self) -> dict[int, int]:
        """For each coordinate that the model is given, its position among the model's columns."""
        if self.rows is None:
            return {at: at for at in range(self.domain.shape[0])}
        given = {place: position for position, place in enumerate(self.inputs.wanted.values())}
        return {at: given[place] for at, place in enumerate(self.rows.places) if place in given}

    def present(self, x: Tensor) -> np.ndarray:
        """Which coordinates are no missing numbers, which never move."""
        if self.rows is None:
            return np.ones(x.shape, dtype=bool)
        return np.pad(~np.isnan(self.rows.values[x[:, -1].long().numpy()]), ((0, 0), (0, 1)))

    def encoded(self, x: Tensor) -> Any:
        """The samples as the final model gets them."""
        given = self.inputs(x)
        with _asking_the_model():
            for step in self.model.steps:
                given = step.transform(given)
        return given

    def features(self, x: Tensor) -> np.ndarray:
        """`encoded` in float64, with categories as their codes and NaN for what is missing."""
        read = as_numbers if self.is_linear else self.trees.features
        with _asking_the_model():
            return read(self.encoded(x))

    def features_and_scores(self, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """`features`, and the library's own sums of the trees for each of the model's classes."""
        encoded = self.encoded(x)
        with _asking_the_model():
            features, scores = self.trees.features(encoded), self.trees.scores(encoded)
        scores = np.asarray(scores, dtype=np.float64).reshape(len(x), -1)
        return features, np.pad(scores, ((0, 0), (1, 0))) if scores.shape[1] == 1 else scores


@contextmanager
def _asking_the_model() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        try:
            yield
        except ValueError as error:
            raise UnreadableError(f"it refuses a value that the rules allow ({error})") from error
