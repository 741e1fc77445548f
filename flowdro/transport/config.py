"""The settings of a flow, its budget and robust training. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Literal

from flowdro.base.checks import check_choices, check_fields, check_non_negative, check_positive
from flowdro.base.errors import InputError


@dataclass
class FlowConfig:
    """The shape of the flow, and how each of its blocks is trained.

    Attributes:
        blocks: How many blocks are trained, one after another.
        field: The velocity field. `conv` is the paper's. `auto` takes `unet` for images whose
            sides are 16 or more, and else `mlp`.
        width: The field's hidden width. By default 256 for `mlp`, 32 for `conv`, 16 for `unet`.
        activation: The field's activation. `softplus` has the paper's β = 20.
        gated: Give the field a gate, so that it can leave a sample alone.
        conditioned: Let the field see the label. Moving new data then needs labels too.
        solver: The ODE method. The first four take fixed steps, and the rest adapt theirs.
        substeps: Solver steps in each block.
        adjoint: Backpropagate by the adjoint ODE: less memory, more time, approximate gradients.
        steps: Training steps for each block.
        epochs: If given, train each block for this many passes over the data instead.
        batch_size: Samples in each training step.
        lr: Adam's greatest learning rate.
        lr_decay: Warm the rate up and let it fall to zero, rather than hold it constant.
        anneal: Start from a smoothed objective, on which confident samples have a gradient too.
            A gated flow for the objective `error` has no need of it.
    """

    blocks: int = 1
    field: Literal["auto", "mlp", "conv", "unet"] = "auto"
    width: int | None = None
    activation: Literal["silu", "softplus"] = "silu"
    gated: bool = True
    conditioned: bool = True
    solver: Literal["euler", "midpoint", "heun3", "rk4", "adaptive_heun", "bosh3", "dopri5"] = "rk4"
    substeps: int = 1
    adjoint: bool = False
    steps: int = 1000
    epochs: float | None = None
    batch_size: int = 128
    lr: float = 2e-3
    lr_decay: bool = True
    anneal: bool = True

    def check(self) -> None:
        """Refuse settings that cannot work."""
        check_choices(self, "flow")
        sizes = ("blocks", "width", "substeps", "steps", "epochs", "batch_size", "lr")
        check_fields(check_positive, self, "flow", sizes)


DEFENCES = ("erm", "flow", "wrm", "pgd")


@dataclass
class RobustConfig:
    """How a model is trained against an opponent. Every defence gets the same.

    Attributes:
        steps: Training steps.
        epochs: If given, train for this many passes over the data instead.
        batch_size: Samples in each step.
        lr: AdamW's greatest learning rate.
        weight_decay: AdamW's weight decay.
        ascents: The opponent's gradient steps for each sample. A flow stands in for the first of
            several, so the defence `flow` takes one fewer.
        field: The velocity field of the defence `flow`, which takes one Euler step.
        width: That field's hidden width. By default 128 for `mlp` and 16 for `unet`.
        flip: Mirror half of the images.
        shift: Translate each image by up to this many pixels.
    """

    steps: int = 1000
    epochs: float | None = None
    batch_size: int = 64
    lr: float = 2e-3
    weight_decay: float = 0.01
    ascents: int = 3
    field: Literal["mlp", "unet"] = "mlp"
    width: int | None = None
    flip: bool = False
    shift: int = 0

    @property
    def flow(self) -> FlowConfig:
        """The shape of the opponent's flow, which has to cost less than a pass of the model."""
        width = self.width or (128 if self.field == "mlp" else None)
        return FlowConfig(field=self.field, width=width, gated=False, solver="euler")

    def check(self) -> None:
        """Refuse settings that cannot work."""
        check_choices(self, "robust")
        sizes = ("steps", "epochs", "batch_size", "lr", "ascents", "width")
        check_fields(check_positive, self, "robust", sizes)
        check_fields(check_non_negative, self, "robust", ("weight_decay", "shift"))


@dataclass(frozen=True)
class Budget:
    """How far the data may move: a W₂ `radius`, or else the paper's h for all or for each block."""

    radius: float | None = None
    penalties: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        """What its files and stages are called, such as `radius-0.5`."""
        if self.radius is None:
            return "penalty"
        return f"radius-{self.radius + 0.0!r}".removesuffix(".0")

    def check(self, blocks: int) -> None:
        """Refuse anything but one radius, one penalty, or a penalty for each of `blocks`."""
        if self.radius is not None and self.penalties:
            raise InputError(
                "both a radius and a penalty are given, and each decides the other. Give one."
            )
        if self.radius is not None:
            check_non_negative(radius=self.radius)
        elif not self.penalties:
            raise InputError("say how far the data may move, with a radius or a penalty.")
        elif len(self.penalties) not in (1, blocks):
            raise InputError(
                f"there are {len(self.penalties)} penalties, but flow.blocks is {blocks}. Give "
                "one penalty, or one for each block."
            )
        for h in self.penalties:
            check_positive(penalty=h)
