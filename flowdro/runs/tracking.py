"""Live curves, figures and results in Weights & Biases, if the user asks for them."""

import os
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, Self

from flowdro.base import stopping
from flowdro.base.progress import ProgressListener
from flowdro.runs.folder import RunFolder

OFFLINE_MODES = ("offline", "disabled", "dryrun")


@dataclass
class WandbConfig:
    """Logging to Weights & Biases. Without a project, W&B is never even imported.

    Attributes:
        project: The project to log to.
        entity: Its user or team.
        group: A group for related runs.
        name: The run's name. By default, that of its folder.
        mode: `offline` logs to files, for `wandb sync`. By default W&B's own setting, and offline
            wherever the service cannot be reached.
        extra: More entries for the W&B run's config.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    mode: Literal["online", "offline"] | None = None
    extra: dict[str, Any] = field(default_factory=dict)


class Tracker(ProgressListener):
    """One W&B run for a run folder, under an id that every resumed attempt shares.

    Each stage is plotted against a step axis of its own, because W&B's restarts with each offline
    attempt. If W&B fails, the user is told and the work goes on.
    """

    def __init__(self, config: WandbConfig, run: RunFolder, settings: Mapping[str, Any]) -> None:
        self.config, self.run, self.settings = config, run, settings
        self.session: Any = None
        self.axes: set[str] = set()
        self.on_timeline = False

    def __enter__(self) -> Self:
        if self.config.project is not None:
            self.run.update(wandb_id=self.run.record.get("wandb_id") or uuid.uuid4().hex[:16])
            with self._tolerant():
                self.session = self._start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.session is not None:
            with self._tolerant():
                if kind is not None and stopping.received():
                    self.session.mark_preempting()
                self.session.finish(exit_code=int(kind is not None))
        if stopping.received() and "wandb" in sys.modules:
            # The signal may have ended W&B's process, of which it would complain at exit.
            with suppress(Exception):
                sys.modules["wandb"].teardown()

    @contextmanager
    def timeline(self) -> Iterator[None]:
        """Also log the stages in this block end to end as `train/*`, a name that all runs share."""
        self.on_timeline = True
        try:
            yield
        finally:
            self.on_timeline = False

    def begin(self, stage: str, total: int | None = None) -> None:
        # A resumed run skips its finished stages, so their lengths are kept in its record.
        if self.on_timeline and total and self.config.project is not None:
            self.run.update(steps=self.run.record.get("steps", {}) | {stage: total})

    def advance(self, stage: str, step: int, readings: Mapping[str, float] | None = None) -> None:
        # A scheduler's signal leaves only seconds, which the checkpoint needs more.
        if self.session is None or not readings or stopping.received():
            return
        # W&B reads a dot in the name of a metric as a path, and would not find its axis.
        steps, lengths = {stage.replace(".", "_"): step}, self.run.record.get("steps", {})
        if self.on_timeline and stage in lengths:
            earlier = takewhile(lambda name: name != stage, lengths)
            steps["train"] = step + sum(lengths[name] for name in earlier)
        with self._tolerant():
            row: dict[str, float] = {}
            for axis, position in steps.items():
                if axis not in self.axes:
                    self.axes.add(axis)
                    self.session.define_metric(f"{axis}/*", step_metric=f"{axis}/step")
                values = {**readings, "step": position}
                row |= {f"{axis}/{name}": value for name, value in values.items()}
            self.session.log(row)

    def log(self, build: Callable[[Any], Mapping[str, Any]]) -> None:
        """Log what `build` makes, given the `wandb` module."""
        if self.session is not None:
            with self._tolerant():
                import wandb

                self.session.log(build(wandb))

    def publish(self, figures: Mapping[str, float] | None = None) -> None:
        """Log the run's result table and pictures, and some `figures` for W&B's table of runs."""

        def results(wandb: Any) -> dict[str, Any]:
            import pandas as pd

            cells = pd.read_csv(self.run.path / "results.csv", keep_default_na=False, na_values="")
            pictures = {
                f"figures/{name}": wandb.Image(
                    str(self.run.path / "figures" / f"{name}.png"), caption=caption
                )
                for name, caption in self.run.record["figures"].items()
            }
            # A column of a W&B table has one type, of which only None is the gap.
            table = wandb.Table(dataframe=cells.astype(object).where(cells.notna(), None))
            return {"results": table, **pictures, **(figures or {})}

        self.log(results)

    def _start(self) -> Any:
        import wandb

        mode = self.config.mode or os.environ.get("WANDB_MODE") or wandb.setup().settings.mode
        if mode in OFFLINE_MODES:
            return self._open(wandb, mode)
        # No login is looked for while the environment says offline, which the config overrules.
        wandb.setup().settings.mode = self.config.mode or wandb.setup().settings.mode
        trouble = wandb_trouble()
        if trouble is None:
            try:
                return self._open(wandb, mode)
            except wandb.Error as error:
                trouble = str(error).rstrip(".")
        _warn(f"W&B logs offline, to be sent later with `wandb sync`, because: {trouble}.")
        return self._open(wandb, "offline")

    def _open(self, wandb: Any, mode: str) -> Any:
        folder = Path(os.environ.get("WANDB_DIR") or self.run.path).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        return wandb.init(
            project=self.config.project,
            entity=self.config.entity,
            group=self.config.group,
            name=self.config.name or self.run.path.resolve().name,
            job_type=self.run.record["job"],
            id=self.run.record["wandb_id"],
            resume="allow",
            mode=mode,
            dir=folder,
            config={**self.settings, **self.config.extra},
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True, init_timeout=60, finish_timeout=90),
        )

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.session = None
            if not stopping.received():
                _warn(f"W&B failed, and the run goes on without it: {error}")


def log_once(
    config: WandbConfig,
    folder: Path,
    job: str,
    settings: Mapping[str, Any],
    figures: Mapping[str, float],
) -> None:
    """A W&B run of these figures alone, for work of which not even the duration may be known."""
    if config.project is not None:
        run = RunFolder(folder, {"job": job, "wandb_id": uuid.uuid4().hex[:16]})
        tracker = Tracker(config, run, settings)
        with tracker._tolerant():
            tracker.session = tracker._start()
        tracker.log(lambda wandb: figures)
        tracker.__exit__(None)


def wandb_trouble() -> str | None:
    """Why W&B could not log online, found out in seconds, and without asking for a key."""
    import wandb

    # W&B reads the environment only once in a process.
    url = os.environ.get("WANDB_BASE_URL") or wandb.setup().settings.base_url
    if not _answers(url):
        return f"{url} cannot be reached"
    try:
        # At a terminal, wandb.init would ask for a key, and ignores the time-out that it is given.
        found = wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        return without_key(str(error)).rstrip(".")
    return None if found else "there is no login, which `wandb login` would make"


def _answers(url: str) -> bool:
    """Whether a server replies. Whether to trust it, or it us, is for W&B's own client to find."""
    from http.client import HTTPException
    from ssl import SSLCertVerificationError
    from urllib.error import HTTPError, URLError
    from urllib.request import Request, urlopen

    try:
        urlopen(Request(url, method="HEAD"), timeout=5).close()
    except HTTPError as reply:
        # A proxy that has no route answers in the server's place.
        return reply.code not in (407, 502, 503, 504)
    except URLError as error:
        return isinstance(error.reason, SSLCertVerificationError)
    except (OSError, ValueError, HTTPException):
        return False
    return True


def without_key(message: str) -> str:
    """A message of W&B's, made fit for a log."""
    key = os.environ.get("WANDB_API_KEY")
    return message.replace(key, "<key>") if key else message


def _warn(message: str) -> None:
    print(f"warning: {without_key(message)}", file=sys.stderr)
