"""The errors that flowdro raises on purpose. Each names its cause and a remedy."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """Something that the user supplied cannot be used. The command line exits with status 2."""


class RunError(RuntimeError):
    """Work on valid input failed, for instance by diverging. The command line exits with 1."""


class UnreadableError(Exception):
    """The model cannot be read exactly. Each argument is a reason, as a clause about the model."""

    def __str__(self) -> str:
        return "; and ".join(self.args)


@contextmanager
def gathered() -> Iterator[Callable[..., Any]]:
    """Give `attempt(read, *arguments)`. At the end, raise the reasons of all that have failed."""
    errors: list[UnreadableError] = []

    def attempt(read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except UnreadableError as error:
            errors.append(error)
            return None

    yield attempt
    if errors:
        raise UnreadableError(*dict.fromkeys(reason for error in errors for reason in error.args))


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, pointing to the nearest one."""
    options = sorted(known)
    if nearest := difflib.get_close_matches(name, options, n=1):
        return InputError(f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    shown = ", ".join(options[:20]) + (", ..." if len(options) > 20 else "")
    return InputError(f"unknown {kind} {name!r}. Choose from: {shown}.")
