"""Training of a model against an opponent that moves its data."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

from torch import Tensor, nn

from flowdro.base.checks import check_choice, check_positive
from flowdro.lightning_modules.learner import Learner
from flowdro.lightning_modules.predictor import augmented
from flowdro.models.modes import start_training
from flowdro.models.wrappers import one_output
from flowdro.transport.config import RobustConfig
from flowdro.transport.domain import Domain
from flowdro.transport.losses import ClassLoss, LossFunction
from flowdro.transport.opponents import OPPONENTS, Opponent
from flowdro.transport.probe import make_target
from flowdro.transport.target import Target

# A field works with numbers near 1 whatever the data, so one rate suits it.
_OPPONENT_LR = 4e-3


class MinMax(Learner):
    """Minimises E[loss(model(X + δ), Y)] over the model, as the opponent maximises it over δ.

    The opponent meets the model in evaluation mode, as an attacker will. Dropout acts, and batch
    norm learns its statistics, only in the one pass that trains the model.

    Args:
        target: The model to be trained in place, its loss and its domain.
        config: Its rate, weight decay and augmentation. The Trainer decides the rest.
    """

    def __init__(self, target: Target, opponent: Opponent, config: RobustConfig) -> None:
        classifies = isinstance(target.loss, ClassLoss)
        metrics = ["risk", "cost", *["accuracy"] * classifies]
        super().__init__(metrics, config.lr, weight_decay=config.weight_decay)
        self.model, self.domain, self.opponent = target.model, target.domain, opponent
        self.target, self.config = target, config

    @classmethod
    def around(
        cls,
        model: nn.Module,
        examples: tuple[Tensor, Tensor],
        *,
        radius: float,
        defence: str = "flow",
        loss: str | LossFunction | None = None,
        bounds: tuple[float, float] = (-math.inf, math.inf),
        lr: float = RobustConfig.lr,
    ) -> Self:
        """A module for your own Trainer, which trains the float32 `model` itself, not a copy.

        `examples` is a batch (x, y) from which it takes its scales. The other arguments are those
        of `flowdro.robust_fit`.
        """
        check_positive(radius=radius, lr=lr)
        check_choice("defence", defence, OPPONENTS)
        (x, y), model, config = examples, one_output(model), RobustConfig(lr=lr)
        domain = Domain(x.shape[1:], lower=bounds[0], upper=bounds[1])
        frozen = make_target(model, loss, domain, x, y)
        opponent = OPPONENTS[defence](radius, config, frozen, x, y)
        return cls(Target(model, frozen.loss, domain), opponent, config)

    def forward(self, x: Tensor) -> Tensor:
        return self.target.output(x)

    def trainable(self) -> Iterable[Any]:
        opponent = {"params": self.opponent.parameters(), "lr": _OPPONENT_LR, "weight_decay": 0.0}
        return [{"params": self.model.parameters()}, opponent]

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        x, y = batch
        x = augmented(x, self.config.flip, self.config.shift)
        self.model.eval()
        shift, opponents_loss = self.opponent(self.target, x, y, self.averaged)
        start_training(self.model)
        moved = self.domain.move(x, shift)
        values = self._measure(moved, y)
        self.record(cost=self.domain.cost(x, moved), **values)
        # Neither loss reaches the other player's weights, so one step serves both.
        return values["risk"].mean() + opponents_loss

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        means = {f"val_{name}": value.mean() for name, value in self._measure(*batch).items()}
        self.log_dict(means, batch_size=len(batch[0]), sync_dist=True)

    def on_train_end(self) -> None:
        self.model.eval()

    def _measure(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        output, loss = self(x), self.target.loss
        values = {"risk": loss(output, y)}
        if isinstance(loss, ClassLoss):
            values["accuracy"] = (loss.predict(output) == y.view(-1)).float()
        return values
