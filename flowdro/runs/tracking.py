"""Live curves, figures and results in Weights & Biases, if the user asks for them."""

import csv
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

from flowdro.base.watching import Watcher
from flowdro.runs.folder import RunFolder


@dataclass
class WandbConfig:
    """Logging to Weights & Biases. Without a project, W&B is never even imported.

    Attributes:
        project: The project to log to.
        entity: Its user or team.
        group: A group for related runs.
        name: The run's name. By default, that of its folder.
        mode: `offline` logs to the run folder, for `wandb sync`. By default, W&B's own setting.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    mode: Literal["online", "offline"] | None = None


class Tracker(Watcher):
    """One W&B run for a run folder, under an id that every resumed attempt shares.

    Each stage is plotted against a step axis of its own, because W&B's restarts with each offline
    attempt. If W&B fails, the user is told and the work goes on.
    """

    def __init__(self, config: WandbConfig, run: RunFolder, settings: Mapping[str, Any]) -> None:
        self.config, self.run, self.settings = config, run, settings
        self.session: Any = None
        self.stages: set[str] = set()

    def __enter__(self) -> Self:
        if self.config.project is not None:
            self.run.update(wandb_id=self.run.record.get("wandb_id") or uuid.uuid4().hex[:16])
            with self._tolerant():
                self.session = self._start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.session is not None:
            with self._tolerant():
                self.session.finish(exit_code=int(kind is not None))

    def advance(self, stage: str, step: int, readings: Mapping[str, float] | None = None) -> None:
        if self.session is None or not readings:
            return
        with self._tolerant():
            if stage not in self.stages:
                self.stages.add(stage)
                self.session.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
            values = {**readings, "step": step}
            self.session.log({f"{stage}/{name}": value for name, value in values.items()})

    def publish(self, figures: Mapping[str, float] | None = None) -> None:
        """Log the run's result table and pictures, and some `figures` for W&B's table of runs."""
        if self.session is None:
            return
        with self._tolerant():
            import wandb

            with (self.run.path / "results.csv").open(encoding="utf-8", newline="") as file:
                columns, *rows = csv.reader(file)
            table = wandb.Table(columns=[*columns], data=[[*map(_typed, row)] for row in rows])
            pictures = {
                f"figures/{name}": wandb.Image(
                    str(self.run.path / "figures" / f"{name}.png"), caption=caption
                )
                for name, caption in self.run.record["figures"].items()
            }
            self.session.log({"results": table, **pictures, **(figures or {})})

    def _start(self) -> Any:
        import wandb

        return wandb.init(
            project=self.config.project,
            entity=self.config.entity,
            group=self.config.group,
            name=self.config.name or self.run.path.resolve().name,
            job_type=self.run.record["job"],
            id=self.run.record["wandb_id"],
            resume="allow",
            mode=self.config.mode,
            dir=self.run.path,
            config=dict(self.settings),
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True, login_timeout=30),
        )

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.session = None
            print(f"warning: W&B failed, and the run goes on without it: {error}", file=sys.stderr)


def _typed(cell: str) -> float | str | None:
    try:
        return float(cell)
    except ValueError:
        return cell or None
