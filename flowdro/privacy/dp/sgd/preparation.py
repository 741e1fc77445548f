"""Brings a model as people have it into the form that DP-SGD trains."""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.models.copying import copied
from flowdro.models.modes import start_training
from flowdro.models.wrappers import InPairs, IntegerInputs, TensorOutput

# Their hooks only watch a model, and would keep its activations and gradients with no noise.
_WATCHERS = ("opacus", "wandb")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@torch.no_grad()
def prepared(model: nn.Module, x: Tensor) -> nn.Module:
    """A module that shares `model`'s weights, and maps any batch like `x` to one tensor.

    It is in training mode, but for frozen norm layers.

    `model` itself is changed: lazy layers take their shapes, half precision becomes float32, in
    which small steps are not lost, and embeddings have dense gradients. It sees none of `x`.
    """
    for layer in model.modules():
        for hooks in (getattr(layer, name) for name in _HOOKS):
            for key in [key for key, hook in hooks.items() if _package(hook) in _WATCHERS]:
                del hooks[key]
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False
    if any(p.dtype in (torch.float16, torch.bfloat16) for p in model.parameters()):
        model.float()
    model, x = _without_wrappers(model), x.to(next(model.parameters()))
    x = torch.cat([x, x]) if len(x) == 1 else x
    try:
        output = _tried(model, x)
    except Exception as error:  # A user's model can fail in any way.
        model, output = IntegerInputs(model), None
        with suppress(Exception):
            output = _tried(model, x) if torch.equal(x, x.round()) else None
        if output is None:
            raise InputError(
                f"the model fails on samples of shape {tuple(x.shape[1:])}: {error}. "
                "Make its input fit the data."
            ) from error
    if any(map(nn.parameter.is_lazy, chain(model.parameters(), model.buffers()))):
        model.eval()(torch.zeros_like(x))
    if not isinstance(output, Tensor):
        output = _tried(model := TensorOutput(model), x)
    takes_one = False
    with suppress(Exception):
        takes_one = _tried(model, x[:1]).shape == output[:1].shape
    start_training(model := model if takes_one else InPairs(model))
    return model


@torch.no_grad()
def restore(trained: nn.Module, network: nn.Module, original: nn.Module, x: Tensor) -> None:
    """Give a `trained` copy, which was `prepared` as `network`, the types of its `original`."""
    if any(layer._forward_pre_hooks for layer in network.modules()):
        # A weight that comes from a hook is computed only when its layer is called.
        network.eval()(torch.zeros_like(x).to(next(network.parameters())))
    for layer, source in zip(trained.modules(), original.modules(), strict=True):
        for name, value in [*source.named_parameters("", False), *source.named_buffers("", False)]:
            getattr(layer, name).data = getattr(layer, name).to(value.dtype)


def _tried(model: nn.Module, x: Tensor) -> Any:
    # A layer may remember what it sees, and these samples must leave no trace.
    return copied(model).eval()(x.clone())


def _without_wrappers(model: nn.Module) -> nn.Module:
    """What `torch.compile`, `DataParallel`, `DistributedDataParallel` or Opacus has wrapped."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _without_wrappers(model.module)
    name = "_module" if _package(type(model)) == "opacus" else "_orig_mod"
    inner = dict(model.named_children()).get(name)
    return model if inner is None else _without_wrappers(inner)


def _package(code: Callable[..., Any]) -> str:
    """The package that defines a class or a hook, behind any `partial` or wrapper of torch's."""
    inner = getattr(code, "hook", None) or getattr(code, "func", None)
    return _package(inner) if inner else str(getattr(code, "__module__", "")).partition(".")[0]
