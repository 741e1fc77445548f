"""The user's own attack: a function of (model, x, y, radius) that returns the moved samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from flowdro.attacks.base import Attack
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.result import AttackResult
from flowdro.base.errors import InputError
from flowdro.models.backends import recurrent_gradients
from flowdro.models.copying import copied
from flowdro.models.wrappers import TensorOutput
from flowdro.problem.domain import Domain
from flowdro.problem.model import TargetModel, TorchModel

AttackFunction = Callable[[Any, Tensor, Tensor, float], Tensor]


class OwnAttack(Attack):
    """Gives the function each batch in standard units, in which the radius is a plain length."""

    description = "Your own attack, measured like the others."
    needs_gradients = False

    def __init__(self, label: str, function: AttackFunction) -> None:
        super().__init__()
        self.label, self.function = label, function

    def run(self, evaluator: AttackEvaluator, radius: float) -> AttackResult:
        # Whatever the function does to its copy, the evaluator measures the model as it was.
        model, domain = _model_for(evaluator.target), evaluator.target.domain

        def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
            standard = domain.standardise(x)
            # A random attack must draw the same numbers in a run that was resumed.
            torch.default_generator.manual_seed(rows.start)
            try:
                with torch.enable_grad(), recurrent_gradients(model, x.device):
                    moved = self.function(model, standard.clone(), y.clone(), radius)
                moved = torch.as_tensor(moved).detach().to(x)
            except Exception as error:  # The user's code can fail in any way.
                raise InputError(
                    f"the attack {self.label} failed with {type(error).__name__}: {error}. It is "
                    "called with (model, x, y, radius), and must return the moved x."
                ) from error
            if moved.shape != x.shape or not moved.isfinite().all():
                raise InputError(
                    f"the attack {self.label} must return finite values of shape {tuple(x.shape)}, "
                    f"like x. It returned NaN, infinity or the shape {tuple(moved.shape)}."
                )
            return moved if _is_standard(domain) else x + (moved - standard) * domain.scale

        with torch.random.fork_rng(devices=[]):
            return replace(evaluator.measure(move), gradients=None)


class _InStandardUnits(nn.Module):
    def __init__(self, target: TargetModel) -> None:
        super().__init__()
        self.target = target

    def forward(self, standard: Tensor) -> Tensor:
        domain = self.target.domain
        x = domain.center + standard * domain.scale
        return self.target.output(torch.where(domain.frozen, x.detach(), x))


def _model_for(target: TargetModel) -> nn.Module:
    """A copy of the user's own module where that takes standard units, and else one that does."""
    if isinstance(target, TorchModel):
        model = copied(target.model)
        target = replace(target, model=model)
        if _is_standard(target.domain) and target.threshold is None:
            return model.model if isinstance(model, TensorOutput) else model
    return _InStandardUnits(target).eval()


def _is_standard(domain: Domain) -> bool:
    return not (domain.center.any() or domain.frozen.any()) and bool((domain.scale == 1).all())
