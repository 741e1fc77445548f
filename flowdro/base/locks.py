"""Locks between processes."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

# Closing any handle on a file ends this process's lock on it, so these must not be opened again.
_held: set[Path] = set()


class LockedError(Exception):
    """Another live process holds the lock."""


@contextmanager
def lock(path: Path, *, wait: bool, create: bool = True) -> Iterator[IO[str]]:
    """Hold an exclusive lock on `path`, waiting for it or else raising `LockedError`.

    POSIX record locks work across hosts on NFS, are not inherited by forked loader workers, and
    end with their owner however it dies, so there is never a stale lock to clear.
    """
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a" if create else "r+") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise LockedError(path) from error
            raise
        _held.add(real := path.resolve())
        try:
            yield file
        finally:
            _held.discard(real)


def is_locked(path: Path) -> bool:
    """Whether another process holds the lock."""
    if path.resolve() in _held:
        return False
    try:
        with path.open("rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN) and os.access(path, os.R_OK)
    return False
