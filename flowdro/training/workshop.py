"""Fitting a Lightning module: on the right device, watched, and resumable."""

import hashlib
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from flowdro.base import stopping
from flowdro.base.errors import InputError, RunError
from flowdro.base.watching import Watcher
from flowdro.models.stored import load_tensors, save_tensors
from flowdro.training.batches import Batches
from flowdro.training.checkpoints import FORMAT, AtomicCheckpointIO, Supervisor, check_readable
from flowdro.training.config import TrainerConfig
from flowdro.training.isolation import contained, seeded
from flowdro.training.team import Team, TeamEnvironment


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
    team: Team = field(default_factory=Team)

    def __post_init__(self) -> None:
        if self.config.devices != self.team.size:
            raise InputError(
                "a library call trains on one device. For more, use the command line, or the "
                "Lightning modules in a Trainer of your own."
            )

    def alone(self) -> Self:
        """This workshop for a process that goes on without its team."""
        return replace(self, config=replace(self.config, devices=1), team=Team())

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
        team = self.team
        checkpoint = self.folder and self.folder / f"{stage}.ckpt"
        result = self.folder and self.folder / f"{stage}.safetensors"
        if result and team.share(result.exists):
            weights, facts = team.share(lambda: load_tensors(result, "weights", FORMAT))
            trained.load_state_dict(weights)
            module.to(self.device)
            return facts["seconds"]

        interval = self.config.checkpoint_seconds
        supervisor = Supervisor(stage, self.watcher, checkpoint, interval, team)
        resuming = checkpoint is not None and team.share(checkpoint.exists)
        batches.share(team.rank, team.size)
        self.watcher.begin(stage, len(batches))
        with (
            stopping.deferred(),
            seeded(batches.seed + 1_000_003 * team.rank, self.device),
            _compiled(hot if self.config.compile else []),
        ):
            self._run(module, batches, supervisor, checkpoint if resuming else None)
            module.to(self.device)
            facts = {"seconds": supervisor.seconds} | self._reconciled(stage, module, trained)
            if result and checkpoint and team.leads:
                self.watcher.checkpoint(stage)
                save_tensors(result, trained.state_dict(), "weights", FORMAT, facts)
                checkpoint.unlink(missing_ok=True)
        self.watcher.end(stage)
        return facts["seconds"]

    def _reconciled(
        self, stage: str, module: LightningModule, trained: nn.Module
    ) -> dict[str, Any]:
        """Give every rank the leader's running statistics, and prove that their weights agree."""
        if self.team.size == 1:
            return {}
        weights = hashlib.sha256()
        for parameter in trained.parameters():
            weights.update(parameter.detach().double().cpu().numpy().tobytes())
        node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        ranks = self.team.gather({"node": node, "weights": weights.hexdigest()})
        if len({rank["weights"] for rank in ranks}) > 1:
            raise RunError(
                f"the ranks ended {stage} with different weights. Give them all the same kind of "
                "device, and let the model change its parameters only through their gradients."
            )
        leaders = self.team.share(lambda: [buffer.cpu() for buffer in module.buffers()])
        for buffer, value in zip(module.buffers(), leaders, strict=True):
            buffer.copy_(value)
        return {"ranks": ranks}

    def _run(
        self,
        module: LightningModule,
        batches: Batches,
        supervisor: Supervisor,
        checkpoint: Path | None,
    ) -> None:
        trainer, alone = None, self.team.size == 1
        unused = not getattr(module, "uses_every_parameter", False)
        # Lightning would otherwise take a SLURM allocation for a cluster of its own.
        environment = LightningEnvironment() if alone else TeamEnvironment(self.team)
        if checkpoint:
            check_readable(checkpoint)
        try:
            with contained():
                trainer = Trainer(
                    accelerator=self.device.type,
                    devices=[self.device.index] if self.device.type == "cuda" else 1,
                    num_nodes=self.team.size,
                    strategy="auto" if alone else DDPStrategy(find_unused_parameters=unused),
                    use_distributed_sampler=False,
                    precision=self.config.precision,
                    max_steps=len(batches),
                    limit_val_batches=0,
                    callbacks=[supervisor],
                    plugins=[environment, AtomicCheckpointIO()],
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
