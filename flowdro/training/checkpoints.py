"""Checkpoints from which a fit goes on exactly as if it had never stopped."""

import io
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from flowdro import storage
from flowdro.base import stopping
from flowdro.base.errors import InputError, RunError
from flowdro.base.files import atomic_path, reread_if_stale
from flowdro.base.progress import ProgressListener
from flowdro.lightning_modules.base import reading_due
from flowdro.storage.migrations import Stored
from flowdro.training.distributed import DistributedContext
from flowdro.training.isolation import random_states, set_random_states


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves beside the checkpoint and renames, so a crash or a full disk keeps the last one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        with atomic_path(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        # Only what fails after the reading is damage, for which the remedy is to delete the file.
        content = io.BytesIO(reread_if_stale(Path(path).read_bytes))
        try:
            checkpoint = torch.load(content, "cpu", weights_only=True)
            (version,) = [s["format"] for s in checkpoint["callbacks"].values() if "format" in s]
        except Exception as error:  # A cut or garbled file can fail in any way.
            remedy = storage.CHECKPOINT.remedy
            raise InputError(f"the checkpoint {path} is damaged. {remedy}") from error
        stored = Stored(Path(path), checkpoint, checkpoint["state_dict"])
        stored = storage.CHECKPOINT.upgraded(stored, version)
        return stored.facts | {"state_dict": stored.tensors}


@dataclass(eq=False)
class CheckpointCallback(Callback):
    """Tells the listener of each reading, ends a diverged fit, and saves: at a reading once
    `interval` seconds have passed, and after any step if a rank has been asked to stop."""

    stage: str
    listener: ProgressListener
    path: Path | None
    interval: float
    distributed: DistributedContext

    def __post_init__(self) -> None:
        self.earlier_seconds = 0.0
        self.started = self.saved = time.perf_counter()
        # The states of each rank's generators, as last saved.
        self.random: list[dict[str, torch.Tensor]] = []

    @property
    def seconds(self) -> float:
        """The time spent on this fit, earlier attempts included."""
        return self.earlier_seconds + time.perf_counter() - self.started

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Lightning's handler would end the fit unsaved, and under DDP may hang it.
        stopping.reclaim()
        if self.distributed.rank < len(self.random):
            set_random_states(self.random[self.distributed.rank], module.device)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        step, total = trainer.global_step, trainer.max_steps
        reading = reading_due(step, total)
        overdue = reading and time.perf_counter() - self.saved >= self.interval
        stop, overdue = self.distributed.anyone(bool(stopping.received()), overdue)
        readings = self._checked(trainer, module) if reading or stop else {}
        if reading:
            self.listener.advance(self.stage, step, readings)
        if self.path and step < total and (stop or overdue):
            self.random = self.distributed.gather(random_states(module.device))
            self.listener.checkpoint(self.stage)
            trainer.save_checkpoint(self.path, weights_only=False)
            self.saved = time.perf_counter()
        if stop and step < total:
            raise stopping.Stopped(f"{self.stage} stopped at step {step}")

    def _checked(self, trainer: Trainer, module: LightningModule) -> dict[str, float]:
        """The latest readings. No checkpoint ever holds NaN, because this comes before each."""
        readings = trainer.callback_metrics
        weights = [parameter.detach().sum() for parameter in module.parameters()]
        values = torch.stack([value.to(module.device) for value in [*readings.values(), *weights]])
        if not values.isfinite().all():
            raise RunError(
                f"the training of {self.stage} diverged by step {trainer.global_step}: its loss or "
                "weights are no longer finite. Lower the learning rate; or, if the model is "
                "defined only on a range, give that range as the bounds."
            )
        return dict(zip(readings, values.tolist(), strict=False))

    def state_dict(self) -> dict[str, Any]:
        version = storage.CHECKPOINT.version
        return {"format": version, "seconds": self.seconds, "random": self.random}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.earlier_seconds, self.random = state["seconds"], state["random"]
