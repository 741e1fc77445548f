"""Chooses how a model's gradients are clipped, and checks that they come out right."""

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.samples import Samples
from flowdro.models.backends import in_float32, recurrent_gradients
from flowdro.models.copying import copied
from flowdro.privacy.dp.sgd.clipping import Clipper, PerSampleClipper, trainable
from flowdro.privacy.dp.sgd.ghost_clipping import ghost_clipper, is_linear_stack
from flowdro.privacy.dp.sgd.layerwise import LayerwiseClipper
from flowdro.privacy.dp.sgd.losses import ClippedLoss

_EXAMPLES = 4


def choose_clipper(
    models: Sequence[nn.Module], data: Samples, loss: ClippedLoss, clip: float
) -> Clipper:
    """The fastest path that is right. Each keeps every sample's gradient within `clip`."""
    if is_linear_stack(models[0], data[0][0].dim()):
        return ghost_clipper(models, loss, clip)
    x, y = probe(models[0], data)
    for channels_last in (True, False) if LayerwiseClipper.suits(models[0]) else ():
        # It misses a weight that is also used outside its layer, and needs a model that vmap takes.
        with suppress(RuntimeError, IndexError, KeyError), torch.no_grad():
            model = _scrambled(models[0])
            fast = LayerwiseClipper([model], loss, 1e-6, x, y, channels_last)
            general = PerSampleClipper([model], loss, 1e-6)
            right = _sums(general, x, y)
            if general.total.any() and not _differing(_sums(fast, x, y), right, 1e-3):
                # In training mode it may take other steps.
                _sums(LayerwiseClipper(models, loss, clip, x, y, channels_last), x, y)
                return LayerwiseClipper(models, loss, clip, x, y, channels_last)
    # Training passes over a sample on which the model fails, so a general failure must show here.
    _sums(PerSampleClipper(models[:1], loss, clip), x, y)
    return PerSampleClipper(models, loss, clip)


def probe(model: nn.Module, data: Samples) -> tuple[Tensor, Tensor]:
    """A few samples from all over the data, as the model takes them."""
    like = next(model.parameters())
    x, y = examples(data, _EXAMPLES, like.device)
    return x.to(like), y


def check_gradients(model: nn.Module, data: Samples, loss: ClippedLoss) -> None:
    """Refuse a model whose per-sample gradients do not sum to the gradient of their batch."""
    if is_linear_stack(model, data[0][0].dim()):
        return
    (x, y), model = probe(model, data), copied(model).eval()
    each, weights = _sums(PerSampleClipper([model], loss, math.inf), x, y), trainable(model)
    with torch.enable_grad(), in_float32(), recurrent_gradients(model, x.device):
        # The loss meets one output at a time in training too, so only the model is on trial.
        losses = [loss.function(o[None], t[None]) for o, t in zip(model(x.clone()), y, strict=True)]
        gradients = torch.autograd.grad(
            torch.stack(losses).sum(), [*weights.values()], materialize_grads=True
        )
        borrows = model.requires_grad_(False)(x.clone()).requires_grad
    if borrows:
        names = [n for n, g in zip(weights, gradients, strict=True) if not g.any()] or ["a weight"]
        raise InputError(
            f"DP-SGD cannot train this model: a hook or a closure takes {names[0]!r} from outside "
            "the module that it is called with, so a copy of the model would not learn it. "
            "Register it as a parameter, and let the hook read it from its own first argument."
        )
    # A model that draws random numbers even now gives other gradients each time.
    is_repeatable = torch.equal(model(x.clone()), model(x.clone()))
    names = _differing(each, dict(zip(weights, gradients, strict=True)), 0.02)
    if names and is_repeatable:
        raise InputError(
            f"DP-SGD cannot train this model: the samples' own gradients of {names[-1]!r} do not "
            "sum to their batch's. Some step mixes the samples of a batch, as a mean or a softmax "
            "along its first axis does. Let each sample's output depend on that sample alone."
        )


@torch.no_grad()
def _scrambled(model: nn.Module) -> nn.Module:
    """A copy without dropout, in which no weight of zero hides the gradients of others."""
    model, generator = copied(model).eval(), torch.Generator().manual_seed(0)
    for weight in trainable(model).values():
        weight.add_(torch.randn(weight.shape, generator=generator).to(weight), alpha=0.01)
    return model


@torch.no_grad()
@in_float32()
def _sums(clipper: PerSampleClipper, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    clipper.add_piece(0, x.clone(), y, x.new_ones(len(x)))
    return clipper.views(clipper.total[0])


def _differing(found: dict[str, Tensor], right: dict[str, Tensor], tolerance: float) -> list[str]:
    """The parameters whose gradients differ by more than rounding."""
    whole = torch.stack([gradient.norm() for gradient in right.values()]).norm()
    return [
        name
        for name, gradient in right.items()
        if (found[name] - gradient).norm() > tolerance * (gradient.norm() + 0.01 * whole) + 1e-12
    ]
