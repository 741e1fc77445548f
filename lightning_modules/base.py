"""What all the modules share: an optimiser, its schedule, and metrics that stay on the device."""

from collections.abc import Iterable
from functools import partial
from typing import cast

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import MeanMetric

from flowdro.problem.losses import ClassLoss, Loss

# Reading a metric makes the host wait for the device, so it is done once in this many steps.
READING_INTERVAL = 25


class BaseModule(LightningModule):
    """AdamW on clipped gradients. With `decay` the rate warms up, holds, and falls to zero.

    Args:
        metrics: The names that `record` will be given.
    """

    # If each step gives every trainable parameter a gradient, DDP need not look for the others.
    uses_every_parameter = False

    def __init__(
        self, metrics: Iterable[str], lr: float, *, weight_decay: float = 0.0, decay: bool = True
    ) -> None:
        super().__init__()
        self.lr, self.weight_decay, self.decay = lr, weight_decay, decay
        # Looking for NaN on each update would wait for the device too.
        self.means = nn.ModuleDict({name: MeanMetric(nan_strategy="disable") for name in metrics})
        for metric in self.means.children():
            # A fit may be stopped and saved between two readings.
            cast(MeanMetric, metric).persistent(True)
        self.total_steps = 1

    @property
    def progress(self) -> float:
        """The share of the training that is done."""
        return self.global_step / self.total_steps

    def trainable(self) -> Iterable[nn.Parameter]:
        """The parameters to optimise."""
        return self.parameters()

    def setup(self, stage: str) -> None:
        # When rank 0 goes on alone it is still in the process group, where no rank answers.
        shared = partial(bool, self.trainer.world_size > 1)
        for metric in self.means.children():
            cast(MeanMetric, metric).distributed_available_fn = shared

    def configure_optimizers(self) -> OptimizerLRScheduler:
        self.total_steps = max(int(self.trainer.estimated_stepping_batches), 1)
        optimizer = torch.optim.AdamW(
            self.trainable(),
            self.lr,
            betas=(0.9, 0.99),
            weight_decay=self.weight_decay,
            # A fused optimiser would undo float16's loss scaling only after the clipping.
            fused=self.device.type in ("cpu", "cuda") and self.trainer.precision != "16-mixed",
        )
        if not self.decay:
            return optimizer
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(_rate, self.total_steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm=1.0)

    def averaged(self, value: Tensor) -> Tensor:
        """The mean over all ranks, for whatever learns from a batch other than by its gradient."""
        return self.trainer.strategy.reduce(value.detach().clone(), reduce_op="mean")

    def record(self, **values: Tensor) -> None:
        """Add a batch's values to the running means, and log those when a reading is due."""
        for name, value in values.items():
            self.get_submodule(f"means.{name}").update(value.detach().float())  # type: ignore[operator]
        if reading_due(self.global_step + 1, self.total_steps):
            self.log_dict(self.readings())

    def readings(self) -> dict[str, Tensor]:
        """The means since the last reading. A `cost`, a squared distance, is read as its `w2`."""
        means = {}
        for name, metric in self.means.items():
            if isinstance(metric, MeanMetric):
                means[name] = metric.compute()
                metric.reset()
        if "cost" in means:
            means["w2"] = means.pop("cost").sqrt()
        return means


def risk_metrics(loss: Loss) -> list[str]:
    """The metrics of a module that moves data to raise this loss."""
    return ["risk", "cost", "accuracy"] if isinstance(loss, ClassLoss) else ["risk", "cost"]


def reading_due(steps_done: int, total_steps: int) -> bool:
    """Whether the metrics are logged after this many steps."""
    return steps_done % READING_INTERVAL == 0 or steps_done == total_steps


def _rate(total_steps: int, step: int) -> float:
    progress = (step + 0.5) / total_steps
    return max(min(20 * progress, 1, 1.5 * (1 - progress)), 0)
