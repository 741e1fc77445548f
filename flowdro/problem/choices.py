"""Columns that are proved by trying every value: categories, and listed whole numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowdro.problem.model_parts import ModelParts


@dataclass(frozen=True)
class Choice:
    """The `features` that the coordinate `at` decides, which depend on no other column.

    Attributes:
        states: Those features under each of the sample's `values`. Any further ones are those of
            rows whose own category is none of the codes.
    """

    parts: ModelParts
    at: int
    features: np.ndarray
    states: np.ndarray
    values: np.ndarray

    @classmethod
    def of_whole_number(cls, parts: ModelParts, at: int, values: np.ndarray) -> Self:
        asked = parts.examples_with(at)[:1].repeat(len(values), 1)
        asked[:, at] = torch.from_numpy(values)
        states = parts.features(asked)
        features = np.flatnonzero(_differ(states, states[:1]))
        return cls(parts, at, features, states[:, features], values)

    @classmethod
    def of_category(cls, parts: ModelParts, at: int) -> Self:
        assert parts.rows is not None
        codes = torch.arange(parts.domain.categories[at].item())
        # A row keeps its own cell under its own code, even one that the codes do not tell apart.
        # So each distinct cell is tried as it is, and each code on a row that has another.
        cells = parts.rows.frame.iloc[:, parts.rows.places[at]]
        rows = parts.examples[np.flatnonzero(~cells.duplicated())]
        switched = rows.clone()
        switched[:, at] = (rows[:, at] + 1) % max(len(codes), 1)
        starts = (rows[:, at] != codes[:, None]).long().argmax(dim=1).numpy()
        coded = rows[starts]
        coded[:, at] = codes

        asked = parts.features(torch.cat([rows, switched, coded]))
        own, under_others, under_codes = np.split(asked, [len(rows), 2 * len(rows)])
        features = np.flatnonzero(_differ(own, under_others) | _differ(own[starts], under_codes))
        own, under_codes = own[:, features], under_codes[:, features]
        is_new = ~_same_rows(own, under_codes).any(axis=1)
        states = np.vstack([under_codes, own[is_new]])
        return cls(parts, at, features, states, codes.double().numpy())

    def moves(self, x: Tensor, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each sample and each state, its squared distance and the change that leads there."""
        at, domain = self.at, self.parts.domain
        changes = (self.values - x[:, [at]].numpy()).round()
        changes = np.pad(changes, ((0, 0), (0, len(self.states) - len(self.values))))
        if domain.switch_cost[at]:
            costs = np.where(changes != 0, domain.switch_cost[at].item(), np.inf)
        else:
            scale = domain.scale[at].item()
            low, high = (end[:, [at]].numpy() * scale * (1 + 1e-5) for end in domain.limits(x))
            is_allowed = (low <= changes) & (changes <= high) & self.parts.present(x)[:, [at]]
            costs = np.where(is_allowed, (changes / scale) ** 2, np.inf)
        is_own = _same_rows(features[:, self.features], self.states)
        return np.where(is_own, 0, costs), np.where(is_own, 0, changes)


def _same_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which rows of the first array equal which of the second, where NaN equals NaN."""
    joined = np.nan_to_num(np.vstack([first, second]), nan=np.inf)
    kinds = np.unique(joined, axis=0, return_inverse=True)[1].ravel()
    return kinds[: len(first), None] == kinds[len(first) :]


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In which columns two arrays differ."""
    return ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=0)
