"""Fitting a Lightning module: on the right device, watched, and resumable."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn

from flowdro.base.errors import InputError
from flowdro.base.watching import Watcher
from flowdro.models.stored import load_tensors, save_tensors
from flowdro.training.batches import Batches
from flowdro.training.checkpoints import FORMAT, AtomicCheckpointIO, Supervisor, check_readable
from flowdro.training.config import TrainerConfig
from flowdro.training.isolation import contained, seeded


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The device of that name. `auto` is a GPU if there is one; a missing GPU is an error."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        name = next((kind for kind in present if present[kind]), "cpu")
    device = torch.device(name)
    if not present.get(device.type, True):
        raise InputError(f"torch finds no usable {device.type} device here. Use 'auto' or 'cpu'.")
    if device.type != "cpu" and device.index is None:
        return torch.device(device.type, 0)
    return device


def device_name(device: torch.device) -> str:
    """The device as a run records it."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu, {torch.get_num_threads()} threads" if device.type == "cpu" else device.type


@dataclass(frozen=True)
class Workshop:
    """Where fits take place. Without a `folder` they write nothing, and cannot resume."""

    device: torch.device
    config: TrainerConfig = field(default_factory=TrainerConfig)
    watcher: Watcher = field(default_factory=Watcher)
    folder: Path | None = None

    def fit(
        self,
        stage: str,
        module: LightningModule,
        batches: Batches,
        *,
        trained: nn.Module,
        hot: Sequence[nn.Module],
    ) -> float:
        """Train `module`, or go on with its training, or load its result if it has finished.

        Args:
            stage: The fit's name, for its files and for the watcher.
            trained: The part of `module` that is the result.
            hot: The networks that are worth compiling.

        Returns:
            The seconds that the training took, over all attempts.
        """
        checkpoint = self.folder and self.folder / f"{stage}.ckpt"
        result = self.folder and self.folder / f"{stage}.safetensors"
        if result and result.exists():
            weights, facts = load_tensors(result, "weights", FORMAT)
            trained.load_state_dict(weights)
            module.to(self.device)
            return facts["seconds"]

        supervisor = Supervisor(stage, self.watcher, checkpoint, self.config.checkpoint_seconds)
        self.watcher.begin(stage, len(batches))
        with seeded(batches.seed, self.device), _compiled(hot if self.config.compile else []):
            self._run(module, batches, supervisor)
        seconds = supervisor.seconds
        module.to(self.device)
        if result and checkpoint:
            self.watcher.checkpoint(stage)
            save_tensors(result, trained.state_dict(), "weights", FORMAT, {"seconds": seconds})
            checkpoint.unlink(missing_ok=True)
        self.watcher.end(stage)
        return seconds

    def _run(self, module: LightningModule, batches: Batches, supervisor: Supervisor) -> None:
        checkpoint = supervisor.path if supervisor.path and supervisor.path.exists() else None
        trainer = None
        if checkpoint:
            check_readable(checkpoint)
        try:
            with contained():
                trainer = Trainer(
                    accelerator=self.device.type,
                    devices=[self.device.index] if self.device.type == "cuda" else 1,
                    precision=self.config.precision,
                    max_steps=len(batches),
                    limit_val_batches=0,
                    callbacks=[supervisor],
                    # Lightning would otherwise take a SLURM allocation for a cluster of its own.
                    plugins=[LightningEnvironment(), AtomicCheckpointIO()],
                    inference_mode=False,
                    logger=False,
                    enable_checkpointing=False,
                    enable_progress_bar=False,
                    enable_model_summary=False,
                )
                trainer.fit(module, batches, ckpt_path=checkpoint, weights_only=True)
        except SystemExit:
            # Lightning turns Ctrl-C into exit status 1, and SIGTERM into a status of 0.
            if trainer is not None and trainer.received_sigterm:
                signal.raise_signal(signal.SIGTERM)
            raise KeyboardInterrupt from None
        finally:
            module.trainer = None


@contextmanager
def _compiled(networks: Sequence[nn.Module]) -> Iterator[None]:
    """Compile for the fit alone: evaluation's ragged batches would only compile them again."""
    try:
        for network in networks:
            network.forward = torch.compile(network.forward)
        yield
    finally:
        for network in networks:
            vars(network).pop("forward", None)
