"""The record of one evaluation, and the running of one."""

import errno
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from flowdro.base.errors import InputError, RunError
from flowdro.privacy.pareto.objectives import Objective
from flowdro.privacy.pareto.space import Settings

Oracle = Callable[[Settings], Mapping[str, float]]

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EROFS)


class ProposalError(Exception):
    """A search could not rank candidates this time, so the trial is drawn at random."""


class DeviceError(RunError):
    """A CUDA fault, after which every call to the GPU fails until the process ends."""


@dataclass(frozen=True)
class Trial:
    """Some settings, and what became of them.

    Attributes:
        number: Counts from 0, in the order of proposal.
        settings: The value on each axis.
        values: The value of each objective, by name.
        seconds: How long the evaluation took.
        status: `pending` until it is evaluated, then `ok` or `failed`.
        note: Why it failed, or what went wrong while it was being proposed.
        curve: The shorter trials that it passed through, such as the earlier epochs of a training:
            for each, the `settings` that differ and the `values`.
    """

    number: int
    settings: Settings
    values: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    status: Literal["pending", "ok", "failed"] = "pending"
    note: str = ""
    curve: list[dict[str, Any]] = field(default_factory=list)

    @property
    def points(self) -> list["Trial"]:
        """Each point of its `curve` as a trial with the same number, and then itself."""
        earlier = (
            Trial(self.number, self.settings | point["settings"], point["values"], math.nan, "ok")
            for point in self.curve
        )
        return [*earlier, replace(self, curve=[])] if self.curve else [self]

    def ended(self, values: Mapping[str, float], seconds: float = 0.0) -> "Trial":
        """This trial with its results."""
        return replace(self, values=dict(values), seconds=seconds, status="ok")

    def failed(self, reason: str, seconds: float = 0.0) -> "Trial":
        """This trial as one that gave no result."""
        note = "; ".join(filter(None, [self.note, reason]))
        return replace(self, values={}, seconds=seconds, status="failed", note=note, curve=[])


def run_trial(trial: Trial, oracle: Oracle, objectives: Sequence[Objective]) -> Trial:
    """Run a pending trial. An exception or an unusable value makes it a failed one."""
    start = time.perf_counter()
    try:
        found = oracle(dict(trial.settings))
    except Exception as error:
        return trial.failed(failure_note(error), time.perf_counter() - start)
    if not isinstance(found, Mapping):
        raise InputError(f"the oracle gave {found!r}. Return a dict with each objective by name.")
    return checked(trial.ended(found, time.perf_counter() - start), objectives)


def failure_note(error: Exception) -> str:
    """The note on a trial that raised `error`. Raises instead if the next would fail as well."""
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        raise error
    note = f"{type(error).__name__}: {error}"
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        try:
            # Running out of memory, or a bad launch, leaves the device usable.
            torch.cuda.synchronize()
        except RuntimeError:
            first_line = note.partition("\n")[0]
            raise DeviceError(
                f"the GPU failed in a trial, and this process cannot use it again ({first_line}). "
                "Start the search again: a run folder keeps every trial so far."
            ) from error
    return note


def checked(trial: Trial, objectives: Sequence[Objective]) -> Trial:
    """`trial` with one plain number for each objective, or failed if a value cannot be used.

    An objective named `seconds` is the trial's own running time, unless it is among the values.
    """
    if trial.status != "ok":
        return trial
    found = {"seconds": trial.seconds, **trial.values}
    try:
        values = {objective.name: float(found[objective.name]) for objective in objectives}
    except (KeyError, TypeError, ValueError):
        names = ", ".join(objective.name for objective in objectives)
        raise InputError(
            f"trial {trial.number} gave {trial.values}. Return one number for each of: {names}."
        ) from None
    fault = next(filter(None, (o.fault(values[o.name]) for o in objectives)), None)
    return trial.failed(fault, trial.seconds) if fault else trial.ended(values, trial.seconds)


def joined(
    privacy: Callable[[Settings], float],
    error: Callable[[Settings], float],
    objectives: Sequence[Objective],
) -> Oracle:
    """One oracle for the first two objectives. Its `seconds` are those of the error alone."""

    def oracle(settings: Settings) -> dict[str, float]:
        values = {objectives[0].name: privacy(dict(settings))}
        start = time.perf_counter()
        values[objectives[1].name] = error(settings)
        return {"seconds": time.perf_counter() - start, **values}

    return oracle
