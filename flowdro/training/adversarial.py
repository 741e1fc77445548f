"""Training a copy of a model against a maximizer."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import nn

from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.samples import Samples
from flowdro.defences.config import RobustConfig
from flowdro.defences.registry import DEFENCES
from flowdro.flows.flow import check_field
from flowdro.lightning_modules.minmax import MinMax
from flowdro.models.modes import start_training, thawed
from flowdro.problem.losses import for_training
from flowdro.problem.model import TorchModel
from flowdro.training.batches import Batches, steps_for
from flowdro.training.isolation import seeded
from flowdro.training.runner import FitRunner


@dataclass(frozen=True)
class AdversarialTraining:
    """All that the defences of one model share: its start, its data and its training.

    Attributes:
        frozen: The names of the parameters that are not to be trained.
    """

    target: TorchModel
    frozen: Collection[str]
    train: Samples
    config: RobustConfig
    seed: int

    def check(self, devices: int = 1) -> None:
        """Try a step on a copy, since the model has so far been run only in evaluation mode."""
        target, config = self.target, self.config
        check_field(config.flow, target.domain.shape)
        if (config.flip or config.shift) and len(target.domain.shape) != 3:
            raise InputError("robust.flip and robust.shift are for images. Leave them out.")
        side = min(target.domain.shape[1:], default=0)
        if config.shift and config.shift >= side:
            raise InputError(f"robust.shift is {config.shift}; give less than the side, {side}.")
        trainee = replace(target, model=thawed(target.model, self.frozen))
        if not any(parameter.requires_grad for parameter in trainee.model.parameters()):
            raise InputError(
                "the model has no parameter that requires a gradient, so there is nothing to "
                "train. Call requires_grad_() on those that may change."
            )
        size = min(max(config.batch_size // devices, 1), len(self.train), 8)
        x, y = examples(self.train, size, target.device)
        start_training(trainee.model)
        try:
            with seeded(self.seed, target.device), torch.enable_grad():
                target.loss(trainee.output(x), y).mean().backward()
        except Exception as error:  # The user's code can fail in any way.
            raise InputError(
                f"the model cannot be trained on a batch of {size}: in training mode it fails with "
                f"{type(error).__name__}: {error}. It must take and return in that mode what it "
                "does in evaluation mode, and batch norm needs a batch of two or more."
            ) from error

    def fit(self, defence: str, radius: float, runner: FitRunner) -> tuple[nn.Module, float]:
        """The trained copy, frozen and in evaluation mode, and the seconds that it took."""
        config, device = self.config, runner.device
        x, y = examples(self.train, 256, device)
        target = replace(self.target, loss=for_training(self.target.loss, y))
        with seeded(self.seed, device):
            maximizer = DEFENCES[defence](radius, config, target, x, y)
        model = thawed(self.target.model, self.frozen)
        module = MinMax(replace(target, model=model), maximizer, config)
        steps = config.steps
        if config.epochs is not None:
            steps = steps_for(config.epochs, len(self.train), config.batch_size)
        batches = Batches(self.train, config.batch_size, steps, self.seed)
        seconds = runner.fit(f"{defence}-training", module, batches, trained=model, hot=[model])
        model.zero_grad()
        return model.requires_grad_(False).eval(), seconds
