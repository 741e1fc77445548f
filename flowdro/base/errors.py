"""The errors that flowdro raises on purpose. Each names its cause and a remedy."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user supplied cannot be used. The command line exits with status 2."""


class RunError(RuntimeError):
    """Work on valid input failed, for instance by diverging. The command line exits with 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, pointing to the nearest one."""
    options = sorted(known)
    if nearest := difflib.get_close_matches(name, options, n=1):
        return InputError(f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    shown = ", ".join(options[:20]) + (", ..." if len(options) > 20 else "")
    return InputError(f"unknown {kind} {name!r}. Choose from: {shown}.")
