"""Clipped gradients of any model, from per-sample gradients."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

from flowdro.models.copying import copied
from flowdro.privacy.dp.noise import Noise
from flowdro.privacy.dp.sgd.losses import ClippedLoss
from flowdro.privacy.dp.sgd.optimizers import SGD

# Per-sample gradients are taken in pieces of at most this many numbers.
PIECE_NUMBERS = 1 << 24
# These come from the machine, and not from what a sample holds.
MACHINE_FAULTS = (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError)


class Clipper(ABC):
    """Replications of one network, and the sums of their clipped gradients.

    Attributes:
        weights: The trainable parameters, flattened, shape (replications, parameters).
        total: The buffer of the same shape to which clipped gradients are added.
    """

    vectorised = True

    def __init__(self, models: Sequence[nn.Module], loss: ClippedLoss, clip: float) -> None:
        self.models, self.loss, self.clip = models, loss, clip
        self.weights = torch.stack(
            [torch.cat([p.detach().flatten() for p in trainable(m).values()]) for m in models]
        )
        self.total = torch.zeros_like(self.weights)
        totals = self.views(self.total)
        self._signs = [totals[name].diagonal(0, -2, -1) for name in _householders(models[0])]

    def encode(self, x: Tensor, y: Tensor) -> Sequence[Tensor]:
        """All that `add` needs of each sample and that the weights do not change, each (n, ...)."""
        return x, y

    def steps(self, encoded: Sequence[Tensor], present: Tensor) -> Iterator[tuple[Any, ...]]:
        """Cut tensors of shape (steps, replications, lot, ...) into the arguments of each `add`.

        `present` is a row's share of its unit of privacy, and 0 for padding.
        """
        return zip(*encoded, present, strict=True)

    def descend(
        self, encoded: Sequence[Tensor], present: Tensor, noise: Noise, optimizer: SGD
    ) -> None:
        """Take a step for each of these lots."""
        for lot in self.steps(encoded, present):
            self.total.zero_()
            self.add(*lot)
            noise.add_to(self.total)
            self._spare_signs()
            optimizer.step(self.total)

    @abstractmethod
    def add(self, *lot: Any) -> None:
        """total += Σ gᵢ · min(1, clip / ‖gᵢ‖), over the gradients gᵢ of one lot at `weights`.

        A gradient that is not finite counts as zero, and so does one that cannot be computed.
        """

    def _spare_signs(self) -> None:
        for signs in self._signs:
            signs.zero_()

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each parameter's part of `flat`, by name, with shape (..., *parameter.shape)."""
        parameters = trainable(self.models[0])
        parts = flat.split([p.numel() for p in parameters.values()], dim=-1)
        return {
            name: part.view((*flat.shape[:-1], *p.shape))
            for (name, p), part in zip(parameters.items(), parts, strict=True)
        }

    def store(self) -> None:
        """Write `weights` back to the models."""
        for model, row in zip(self.models, self.weights, strict=True):
            for name, value in self.views(row).items():
                model.get_parameter(name).detach().copy_(value)


class PerSampleClipper(Clipper):
    """The general path. The model sees one sample at a time, so no layer can mix samples.

    What a layer makes of the samples has no noise in it. So they pass through a copy of the model,
    with copies of its buffers, and only those buffers that ignore the input are ever updated.
    """

    def __init__(self, models: Sequence[nn.Module], loss: ClippedLoss, clip: float) -> None:
        super().__init__(models, loss, clip)
        self.scratch = [copied(model) for model in models]
        self.piece = max(1, PIECE_NUMBERS // self.weights.shape[1])
        self._public: list[str] = []

    @torch.no_grad()
    def follow_buffers(self, like: Tensor) -> dict[str, Tensor]:
        """From now on update the buffers that follow the weights alone, as spectral norm's do."""
        if before := dict(self.models[0].named_buffers()):
            zeros, ones = (self._buffers_after(0, torch.full_like(like, v)) for v in (0, 1))
            self._public = [
                name
                for name in before
                if torch.equal(zeros[name], ones[name]) and not zeros[name].equal(before[name])
            ]
        return {
            f"buffer.{i}.{name}": model.get_buffer(name)
            for i, model in enumerate(self.models)
            for name in self._public
        }

    def add(self, *lot: Tensor) -> None:
        for i, model in enumerate(self.models):
            if self._public:
                after = self._buffers_after(i, torch.zeros_like(lot[0][i, :1]))
                for name in self._public:
                    model.get_buffer(name).copy_(after[name])
            for piece in zip(*(part[i].split(self.piece) for part in lot), strict=True):
                self._add_what_works(i, *piece)

    def _add_what_works(self, i: int, x: Tensor, y: Tensor, present: Tensor) -> None:
        """`add_piece`, less the samples on which the model raises. A failure would reveal them."""
        before = self.total[i].clone()
        try:
            # The model may write to its input, which a second try must find as it was.
            self.add_piece(i, x.clone(), y, present)
        except MACHINE_FAULTS:
            raise
        except Exception:
            self.total[i] = before
            if len(x) > 1:
                for half in zip(x.chunk(2), y.chunk(2), present.chunk(2), strict=True):
                    self._add_what_works(i, *half)

    def add_piece(self, i: int, x: Tensor, y: Tensor, present: Tensor) -> None:
        """Add to the total of replication `i`."""
        gradients = self._gradients(i, x, y)
        norms = torch.stack([g.norm(dim=1) for g in gradients]).norm(dim=0)
        scale = (self.clip / norms).clamp_(max=1).nan_to_num_(0) * present
        self.total[i] += torch.cat([scale @ g.nan_to_num(0, 0, 0) for g in gradients])

    def sample_loss(self, i: int, weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        """The loss of one sample, without the axis of a batch, under replication `i`."""
        output = torch.func.functional_call(self.scratch[i], (weights, self._buffers(i)), x[None])
        return self.loss.function(output, y[None]).sum()

    def _buffers(self, i: int) -> dict[str, Tensor]:
        return {name: buffer.clone() for name, buffer in self.models[i].named_buffers()}

    def _buffers_after(self, i: int, x: Tensor) -> dict[str, Tensor]:
        state = self.views(self.weights[i]) | self._buffers(i)
        torch.func.functional_call(self.scratch[i], state, x)
        return state

    def _gradients(self, i: int, x: Tensor, y: Tensor) -> list[Tensor]:
        """Each parameter's gradient for each sample, shape (n, parameter.numel())."""
        loss, weights = partial(self.sample_loss, i), self.views(self.weights[i])
        if self.vectorised:
            try:
                each = torch.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
                return [g.reshape(len(x), -1) for g in each(weights, x.clone(), y).values()]
            except RuntimeError:
                # vmap cannot follow recurrent layers or branches on data. Real faults recur below.
                self.vectorised = False
        leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        with torch.enable_grad():
            rows = [
                torch.autograd.grad(loss(leaves, *one), [*leaves.values()], materialize_grads=True)
                for one in zip(x, y, strict=True)
            ]
        return [torch.stack(column).reshape(len(x), -1) for column in zip(*rows, strict=True)]


def _householders(model: nn.Module) -> list[str]:
    """Orthogonal weights that keep signs on their diagonal, where any noise would round to 0."""
    return [
        name
        for name in trainable(model)
        if isinstance(owner := model.get_submodule(name.rpartition(".")[0]), ParametrizationList)
        if getattr(getattr(owner[0], "orthogonal_map", None), "name", None) == "householder"
    ]


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in model.named_parameters() if p.requires_grad}
