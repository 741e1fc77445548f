"""Checks on single settings. Each is written so that NaN fails it."""

import math
import reprlib
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, Literal, Protocol, TypeVar, get_args, get_origin, get_type_hints

from flowdro.base.errors import InputError, unknown


class Checkable(Protocol):
    def check(self) -> None: ...


Config = TypeVar("Config", bound=Checkable)


def as_number(name: str, value: Any) -> float:
    """A setting that must be one number, of any of Python's, NumPy's or torch's types."""
    if not isinstance(value, str):
        with suppress(TypeError, ValueError, RuntimeError):
            return float(value)
    raise InputError(f"{name} is {reprlib.repr(value)}; give one number.")


def check_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < as_number(name, value) < math.inf:
            raise InputError(f"{name} is {value}; give a finite number above 0.")


def check_non_negative(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= as_number(name, value) < math.inf:
            raise InputError(f"{name} is {value}; give a finite number of 0 or more.")


def check_choice(kind: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str):
        options = ", ".join(sorted(known))
        raise InputError(f"{kind} is of type {type(name).__name__}; give one of: {options}.")
    if name not in known:
        raise unknown(kind, name, known)


def checked_config(name: str, given: Config | None, kind: type[Config]) -> Config:
    """A library call's group of settings, checked; or by default, the defaults."""
    config = kind() if given is None else given
    if not isinstance(config, kind):
        raise InputError(
            f"{name} is of type {type(given).__name__}; give settings, as in "
            f"{name}=flowdro.{kind.__name__}(...)."
        )
    config.check()
    return config


def check_fields(
    check: Callable[..., None], config: object, group: str, names: Iterable[str]
) -> None:
    """Apply `check` to those of a config's named fields that are not None, as `group.name`."""
    values = {f"{group}.{name}".lstrip("."): getattr(config, name) for name in names}
    check(**{key: value for key, value in values.items() if value is not None})


def check_choices(config: object, group: str) -> None:
    """Refuse a value outside its field's `Literal` type, which Python itself does not enforce."""
    for name, hint in get_type_hints(type(config)).items():
        if get_origin(hint) is Literal:
            check_choice(f"{group}.{name}".lstrip("."), getattr(config, name), get_args(hint))
