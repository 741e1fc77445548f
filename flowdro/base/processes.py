"""Calls made in processes of their own, which never outlive the one that started them."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import IO

Process = subprocess.Popen[bytes]

_PATIENCE_SECONDS = 60


def start(call: Callable[[], object], environment: Mapping[str, str], log: IO[bytes]) -> Process:
    """Make a picklable `call` in a new interpreter, with more environment, and its output in `log`.

    It has a session of its own, so Ctrl-C reaches the parent alone, which then calls `stop`.
    """
    process = subprocess.Popen(
        [sys.executable, "-u", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env={**os.environ, **environment},
        start_new_session=True,
    )
    if process.stdin is not None:
        with suppress(BrokenPipeError):  # Its exit status and log tell why.
            pickle.dump(call, process.stdin)
            process.stdin.flush()
    return process


def stop(processes: Iterable[Process]) -> None:
    """Ask those that still run to save and end, and wait for them."""
    processes = list(processes)
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        if process.stdin is not None:
            with suppress(BrokenPipeError):
                process.stdin.close()


def cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_limit(count: int) -> dict[str, str]:
    """The environment in which numerical libraries use `count` threads."""
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(count))


def _end_with_parent() -> None:
    # The pipe closes when the parent ends, however it does.
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    given = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    given()
