"""A torch model as a list of layers whose classes and settings are known, or why it is none."""

import math

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from flowdro.base.errors import UnreadableError, gathered
from flowdro.models.inputs import Standardise, TableInputs
from flowdro.models.reading.known import check_methods
from flowdro.models.wrappers import Normalized, TensorOutput

ACTIVATIONS = (nn.ReLU, nn.PReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d)
_AFFINE = (
    *(nn.Linear, nn.Conv1d, nn.Conv2d, Standardise, nn.ZeroPad2d, *_BATCH_NORMS, *_DROPOUTS),
    *(nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
    *(nn.Flatten, nn.Unflatten, nn.Identity),
)
_KNOWN = (*_AFFINE, *ACTIVATIONS, nn.MaxPool2d, nn.LogSoftmax, TableInputs)
# With fewer axes than these, a layer takes the batch for one sample.
_LEAST_AXES: dict[type, int] = {nn.Conv1d: 3, nn.Conv2d: 4, nn.ZeroPad2d: 3, nn.MaxPool2d: 4}


def known_layers(model: nn.Module, shape: tuple[int, ...]) -> list[nn.Module]:
    """The layers in their order, each of which treats every sample of this shape on its own.

    Last layers that leave the differences between the logits as they are, are left out.

    Raises:
        UnreadableError: With the reason of each layer that is not known.
    """
    if torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks:
        raise UnreadableError("a hook on all of torch's modules could change what it computes")
    layers, batch = _leaves(model), torch.zeros(2, *shape)
    batch = batch.to(next(iter([*model.parameters(), *model.buffers()]), batch).device)
    for at, layer in enumerate(layers):
        if at == len(layers) - 1 and _keeps_the_logits(layer, batch):
            return layers[:-1]
        _check_axes(layer, batch.ndim)
        with torch.no_grad():
            batch = layer(batch)
    return layers


def _leaves(module: nn.Module) -> list[nn.Module]:
    kind, leaves = type(module), [module]
    with gathered() as attempt:
        attempt(_check_unaltered, module)
        if isinstance(module, nn.Sequential) and kind is nn.Sequential:
            leaves = [leaf for layer in module for leaf in attempt(_leaves, layer) or ()]
        elif isinstance(module, TensorOutput) and kind is TensorOutput:
            leaves = attempt(_leaves, module.model)
        elif isinstance(module, Normalized) and kind is Normalized:
            alone = Normalized(nn.Identity(), module.mean.tolist(), module.std.tolist())
            leaves = [alone.to(module.mean.device), *(attempt(_leaves, module.model) or ())]
        else:
            attempt(_check_settings, module)
    return leaves


def _check_unaltered(module: nn.Module) -> None:
    if module._forward_hooks or module._forward_pre_hooks:
        raise UnreadableError(
            f"a hook on its {type(module).__name__} could change what it computes"
        )
    check_methods(module)


def _check_settings(layer: nn.Module) -> None:
    name = type(layer).__name__
    if type(layer) not in _KNOWN:
        raise UnreadableError(f"{name} is none of the layers of an nn.Sequential that can be read")
    if any(
        type(each) not in (Tensor, nn.Parameter) for each in [*layer.parameters(), *layer.buffers()]
    ):
        raise UnreadableError(f"the weights of its {name} are no plain tensors")
    if isinstance(layer, _BATCH_NORMS) and (layer.training or layer.running_var is None):
        raise UnreadableError(f"its {name} uses the statistics of each batch")
    if isinstance(layer, _DROPOUTS) and layer.training:
        raise UnreadableError(f"its {name} is random")
    if isinstance(layer, nn.MaxPool2d) and (layer.ceil_mode or layer.return_indices):
        raise UnreadableError("its MaxPool2d rounds its size up, or returns indices")


def _check_axes(layer: nn.Module, axes: int) -> None:
    name = type(layer).__name__
    if isinstance(layer, nn.LogSoftmax):
        raise UnreadableError("its LogSoftmax is not the last layer, over the classes")
    is_folding = isinstance(layer, nn.Flatten) and layer.start_dim % axes == 0
    is_unfolding = isinstance(layer, nn.Unflatten) and int(layer.dim) % axes == 0
    if is_folding or is_unfolding:
        raise UnreadableError(f"its {name} reshapes the axis of the batch")
    if axes < _LEAST_AXES.get(type(layer), 2):
        raise UnreadableError(f"its {name} gets too few axes, and takes the batch for one sample")


def _keeps_the_logits(layer: nn.Module, batch: Tensor) -> bool:
    outputs = math.prod(batch.shape[1:])
    if isinstance(layer, nn.LogSoftmax):
        return batch.ndim == 2 and outputs > 1 and layer.dim in (None, 1, -1)
    return isinstance(layer, nn.Flatten) and outputs == 1
