"""Gives an array's values back the digits that its float32 samples lack."""

from typing import Any

import numpy as np


class Digits:
    """Each value of a float64 array, looked up by its place in a sample and its rounding.

    Example:
        >>> Digits(np.array([[0.1, 0.2]])).restored(np.array([[0.1, 0.5]], np.float32)).tolist()
        [[0.1, 0.5]]
    """

    def __init__(self, array: np.ndarray) -> None:
        self._keys, first = np.unique(_keys(array.astype(np.float32)), return_index=True)
        self._values = array.ravel()[first].astype(np.float64)

    def restored(self, x: np.ndarray) -> np.ndarray:
        """Float32 samples as float64, in which each value that has not moved is the array's own."""
        keys = _keys(x.astype(np.float32))
        at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[at] == keys, self._values[at], x)

    def given(self, x: np.ndarray) -> Any:
        """The samples as the model gets them."""
        return self.restored(x)


def _keys(x: np.ndarray) -> np.ndarray:
    places = np.arange(np.prod(x.shape[1:]), dtype=np.int64).reshape(x.shape[1:])
    return (places << 32) | np.ascontiguousarray(x).view(np.uint32)
