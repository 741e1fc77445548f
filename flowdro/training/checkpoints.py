"""Checkpoints from which a fit goes on exactly as if it had never stopped."""

import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from flowdro.base.errors import InputError, RunError
from flowdro.base.files import atomic_path
from flowdro.base.watching import Watcher
from flowdro.lightning_modules.learner import reading_due
from flowdro.training.isolation import random_states, set_random_states

FORMAT = 1


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves beside the checkpoint and renames, so a crash or a full disk keeps the last one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        with atomic_path(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)


def check_readable(path: Path) -> None:
    """Refuse a checkpoint that is damaged, or that a later release wrote."""
    try:
        version = torch.load(path, "cpu", weights_only=True)["callbacks"]["Supervisor"]["format"]
    except Exception as error:  # A cut or garbled file can fail in any way.
        raise InputError(
            f"the checkpoint {path} is damaged: delete it, and that fit starts again."
        ) from error
    if version > FORMAT:
        raise InputError(f"{path} was written by a newer flowdro. Upgrade to open it.")


class Supervisor(Callback):
    """At each reading of the metrics: stops a diverged fit, tells the watcher, and may save.

    Saving only then means that no checkpoint holds NaN, or half of a running mean.
    """

    def __init__(self, stage: str, watcher: Watcher, path: Path | None, interval: float) -> None:
        self.stage, self.watcher, self.path, self.interval = stage, watcher, path, interval
        self.earlier_seconds = 0.0
        self.started = self.saved = time.perf_counter()
        self.device = torch.device("cpu")
        self.restored: dict[str, torch.Tensor] | None = None

    @property
    def seconds(self) -> float:
        """The time spent on this fit, earlier attempts included."""
        return self.earlier_seconds + time.perf_counter() - self.started

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.device = module.device
        if self.restored is not None:
            set_random_states(self.restored, self.device)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        step, total = trainer.global_step, trainer.max_steps
        if not reading_due(step, total):
            return
        readings = trainer.callback_metrics
        values = torch.stack([value.to(module.device) for value in readings.values()])
        weights = torch.stack([parameter.detach().sum() for parameter in module.parameters()])
        if not torch.cat([values, weights]).isfinite().all():
            raise RunError(
                f"the training of {self.stage} diverged by step {step}: its loss or weights are no "
                "longer finite. Lower the learning rate; or, if the model is defined only on a "
                "range, give that range as the bounds."
            )
        self.watcher.advance(self.stage, step, dict(zip(readings, values.tolist(), strict=True)))
        if self.path and step < total and time.perf_counter() - self.saved >= self.interval:
            self.watcher.checkpoint(self.stage)
            trainer.save_checkpoint(self.path, weights_only=False)
            self.saved = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "seconds": self.seconds, "random": random_states(self.device)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.earlier_seconds, self.restored = state["seconds"], state["random"]
