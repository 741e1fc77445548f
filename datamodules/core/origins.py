"""Columns that lie too far from zero for float32, which keeps seven digits."""

from collections.abc import Iterable, Sequence

import numpy as np

# Nearer to zero than this many times its range, a column keeps about five digits of that range.
_FAR = 100
# Rounding in steps above this share of the range is about a hundredth of a standard deviation.
_COARSE = 0.002


def extremes(chunks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each column of some rows. NaN is passed over."""
    low, high = np.array([np.inf]), np.array([-np.inf])
    for rows in chunks:
        low, high = np.fmin(low, np.fmin.reduce(rows)), np.fmax(high, np.fmax.reduce(rows))
    return np.nan_to_num(low, posinf=0), np.nan_to_num(high, neginf=0)


def find_origin(low: float, high: float) -> float:
    """A round number amid the range if that is far from zero, and otherwise 0.

    Example:
        >>> find_origin(1_699_999_930, 1_700_000_074), find_origin(17, 90)
        (1700000000.0, 0.0)
    """
    middle = (low + high) / 2
    if not abs(middle) > _FAR * (high - low) > 0:
        return 0.0
    return round(float(middle), -int(np.floor(np.log10(high - low))))


def is_blurred(array: np.ndarray) -> bool:
    """Whether float32 would hold a column of an array of shape (rows, features) coarsely."""
    if array.ndim != 2 or not array.size:
        return False
    return bool(rounding_notes([""] * array.shape[1], *extremes([array])))


def rounding_notes(names: Sequence[str], low: np.ndarray, high: np.ndarray) -> list[str]:
    """A warning for each of the first few ranges that float32 holds coarsely."""
    steps = np.spacing(np.maximum(-low, high).astype(np.float32))
    return [
        f"{name!r} runs from {least:.15g} to {most:.15g}, and the model gets it as float32, in "
        f"steps of {step:.3g}. That blurs the data and every figure: subtract a constant from the "
        "column, and have the model expect that."
        for name, least, most, step in zip(names, low, high, steps, strict=True)
        if step > _COARSE * (most - least) > 0
    ][:5]
