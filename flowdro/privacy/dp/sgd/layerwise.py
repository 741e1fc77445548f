"""Clipped gradients from one forward and one backward pass, which takes no weight's gradient.

Each layer's inputs and the gradients of its outputs give every sample's norm, and then the clipped
sum. Layer by layer, that goes by ghost norms or by per-sample gradients, whichever is cheaper. The
forward pass runs under `vmap`, so the model still sees one sample at a time and cannot mix them.

References:
    Bu, Mao and Xu (2022), Scalable and Efficient Training of Large Convolutional Neural Networks
    with Differential Privacy.

Example:
    >>> from flowdro.privacy.dp.sgd.losses import as_loss
    >>> model = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Flatten())
    >>> x, y = torch.ones(1, 1, 3), torch.tensor([0])
    >>> clipper = LayerwiseClipper([model], as_loss("cross-entropy"), 1e-3, x, y)
    >>> clipper.add_piece(0, x, y, present=torch.ones(1))
    >>> round(clipper.total.norm().item(), 6)
    0.001
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from flowdro.privacy.dp.sgd.clipping import PerSampleClipper, trainable
from flowdro.privacy.dp.sgd.layer_gradients import RULES, Calls
from flowdro.privacy.dp.sgd.losses import ClippedLoss

# On a CPU, a piece of a lot has about so many activations: few enough to stay in the cache.
_ACTIVATIONS = {"cpu": 1 << 21}
_ACTIVATIONS_ELSEWHERE = 1 << 27

# A layer's name, and how often it has been called before for this sample.
Call = tuple[str, int]


class LayerwiseClipper(PerSampleClipper):
    """The fast path for a model whose trainable layers have `RULES`.

    Args:
        x: Examples of the inputs, and `y` of their labels.
        channels_last: Convolve in the faster layout, on which a model's `view` may fail.
    """

    def __init__(
        self,
        models: Sequence[nn.Module],
        loss: ClippedLoss,
        clip: float,
        x: Tensor,
        y: Tensor,
        channels_last: bool = False,
    ) -> None:
        super().__init__(models, loss, clip)
        self.layers = {name: models[0].get_submodule(name) for name in _owners(models[0])}
        self._weights, self._sums = ([*map(self.views, f)] for f in (self.weights, self.total))
        self.piece, self.channels_last = sys.maxsize, channels_last
        self._shapes: dict[Call, torch.Size] = {}
        self._inputs: dict[Call, Tensor] = {}
        self._measuring = True
        self._zeros: dict[Call, Tensor] | None = None
        for model in self.scratch:
            for name in self.layers:
                hook = partial(self._record, name)
                model.get_submodule(name).register_forward_hook(hook, prepend=True)
        self.sample_loss(0, self._weights[0], x[0], y[0])
        self._measuring = False

    @staticmethod
    def suits(model: nn.Module) -> bool:
        """Whether each trainable parameter is the weight or the bias of one such layer."""
        every = [n for n, p in model.named_parameters(remove_duplicate=False) if p.requires_grad]
        layers = [model.get_submodule(name) for name in _owners(model)]
        return (
            len({(model.get_submodule(n.rpartition(".")[0]), n.split(".")[-1]) for n in every})
            == len(trainable(model))
            and all(name.split(".")[-1] in ("weight", "bias") for name in every)
            and all(type(layer) in RULES for layer in layers)
            and not any(getattr(layer, "scale_grad_by_freq", False) for layer in layers)
        )

    def add_piece(self, i: int, x: Tensor, y: Tensor, present: Tensor) -> None:
        most = _ACTIVATIONS.get(x.device.type, _ACTIVATIONS_ELSEWHERE)
        pieces = 1 + len(x) * sum(shape.numel() for shape in self._shapes.values()) // most
        for piece in zip(*(part.chunk(pieces) for part in (x, y, present)), strict=True):
            self._add_clipped(i, *piece)

    def _add_clipped(self, i: int, x: Tensor, y: Tensor, present: Tensor) -> None:
        found = {}
        for name, calls in self._calls(i, x, y).items():
            for kind, gradients in RULES[type(self.layers[name])](self.layers[name], calls).items():
                if (key := f"{name}.{kind}".lstrip(".")) in self._sums[i]:
                    found[key] = gradients()
        squared_norms = torch.stack([each.squared_norms for each in found.values()]).sum(dim=0)
        scale = squared_norms.clamp_(min=0).rsqrt_().mul_(self.clip).clamp_(max=1).nan_to_num_(0)
        scale *= present
        for key, each in found.items():
            self._sums[i][key] += each.weighted_sum(scale).reshape(self._sums[i][key].shape)

    def _calls(self, i: int, x: Tensor, y: Tensor) -> dict[str, Calls]:
        """Each layer's inputs and δ: the gradient of a zero that is added to its output."""

        def forward(zeros: list[Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, dict[Call, Tensor]]:
            self._inputs, self._zeros = {}, dict(zip(self._shapes, zeros, strict=True))
            try:
                return self.sample_loss(i, weights, x, y), self._inputs
            finally:
                self._inputs, self._zeros = {}, None

        weights = {
            name: w.clone(memory_format=torch.channels_last)
            if self.channels_last and w.ndim == 4
            else w
            for name, w in self._weights[i].items()
        }
        zero = self.weights.new_zeros(())
        zeros = [zero.expand(len(x), *shape).requires_grad_() for shape in self._shapes.values()]
        with torch.enable_grad():
            losses, inputs = torch.vmap(forward, randomness="different")(zeros, x, y)
            deltas = torch.autograd.grad(losses.sum(), zeros, allow_unused=True)
        calls = defaultdict(list)
        for call, delta in zip(self._shapes, deltas, strict=True):
            if delta is not None:
                calls[call[0]].append((inputs[call], delta))
        return calls

    def _record(
        self, name: str, layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor
    ) -> Tensor:
        if self._measuring:
            self._shapes[name, sum(seen == name for seen, _ in self._shapes)] = output.shape
        if self._zeros is None:
            return output
        call = name, sum(seen == name for seen, _ in self._inputs)
        self._inputs[call] = arguments[0].detach()
        return output + self._zeros[call]


def _owners(model: nn.Module) -> list[str]:
    return list(dict.fromkeys(name.rpartition(".")[0] for name in trainable(model)))
