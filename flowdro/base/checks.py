"""Checks on single settings. Each is written so that NaN fails it."""

import math
from collections.abc import Collection

from flowdro.base.errors import InputError, unknown


def check_positive(**settings: float) -> None:
    """Refuse any setting that is not a finite number above 0."""
    for name, value in settings.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} is {value}; give a finite number above 0.")


def check_non_negative(**settings: float) -> None:
    """Refuse any setting that is not a finite number of 0 or more."""
    for name, value in settings.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{name} is {value}; give a finite number of 0 or more.")


def check_choice(kind: str, name: str, known: Collection[str]) -> None:
    """Refuse a name that is not among `known`."""
    if name not in known:
        raise unknown(kind, name, known)
