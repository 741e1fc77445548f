"""Each sample's gradients of one layer, from the layer's inputs a and its outputs' gradients δ.

Every tensor has the samples along its first axis. A sample may pass the layer at many positions:
the tokens of a text, the pixels of a convolution, or several calls.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LONG_RUN = 32
# On a CPU, so many numbers of a convolution's patches are copied at once, and stay in the cache.
_PATCH_NUMBERS = 1 << 18


class SampleGradients(NamedTuple):
    """Of one parameter: each sample's squared norm, and their sum under any weights.

    A sample whose norm is not finite must have the weight 0, and then adds nothing: not 0·∞.
    """

    squared_norms: Tensor
    weighted_sum: Callable[[Tensor], Tensor]


# The inputs and the outputs' gradients of each call of a layer.
Calls = list[tuple[Tensor, Tensor]]
ByName = dict[str, Callable[[], SampleGradients]]


def _stored(gradients: Tensor) -> SampleGradients:
    flat = gradients.flatten(1)
    norms = torch.linalg.vector_norm(flat, dim=1).square_()
    flat = flat.nan_to_num_(0, 0, 0)
    return SampleGradients(norms, lambda scale: (scale @ flat).view(gradients.shape[1:]))


def _products(a: Tensor, delta: Tensor) -> SampleGradients:
    """Σₜ δₜ·aₜᵀ, for shapes (n, groups, positions, features).

    Its squared norm is also ⟨a·aᵀ, δ·δᵀ⟩. That takes more products, since the sum is still to be
    made, so it serves only where the gradients would take over twice the room of a and δ.
    """
    positions, inputs, outputs = *a.shape[2:], delta.shape[3]
    if 2 * positions * (inputs + outputs) > inputs * outputs:
        return _stored(delta.mT @ a)

    def weighted_sum(scale: Tensor) -> Tensor:
        weighted = (delta * scale[:, None, None, None]).nan_to_num_(0, 0, 0)
        finite = a.nan_to_num(0, 0, 0)
        return weighted.transpose(0, 1).flatten(1, 2).mT @ finite.transpose(0, 1).flatten(1, 2)

    return SampleGradients(((a @ a.mT) * (delta @ delta.mT)).sum(dim=(1, 2, 3)), weighted_sum)


def _joined(calls: Calls, a_shape: tuple[int, ...], delta_shape: tuple[int, ...]) -> list[Tensor]:
    """All calls along a second axis, before these last axes."""
    joined = []
    for parts, shape in zip(zip(*calls, strict=True), (a_shape, delta_shape), strict=True):
        shaped = [part.reshape(len(part), -1, *shape) for part in parts]
        joined.append(torch.cat(shaped, dim=1) if len(shaped) > 1 else shaped[0])
    return joined


def _linear(layer: nn.Linear, calls: Calls) -> ByName:
    a, delta = _joined(calls, (layer.in_features,), (layer.out_features,))
    return {
        "weight": lambda: _products(a[:, None], delta[:, None]),
        "bias": lambda: _stored(delta.sum(dim=1)),
    }


def _convolution(layer: nn.Conv1d | nn.Conv2d | nn.Conv3d, calls: Calls) -> ByName:
    dims, groups, kernel = len(layer.kernel_size), layer.groups, layer.kernel_size
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode

    def patches(a: Tensor) -> Tensor:
        """A view of shape (n, images, *positions, groups, *kernel, channels)."""
        images = a.reshape(-1, *a.shape[-dims - 1 :])
        if any(padding := layer._reversed_padding_repeated_twice):
            images = F.pad(images, padding, mode)
        # A copy is fast where it moves long runs of numbers. Channels last gives such runs, and
        # where the channels are few, so does a smaller copy of the axes that are unfolded already.
        images = images.movedim(1, -1).contiguous().unflatten(-1, (groups, -1)).movedim(-2, 1)
        axes = zip(kernel, layer.stride, layer.dilation, strict=True)
        for size, step, gap in reversed([*axes]):
            images = images.unfold(dims + 1, (size - 1) * gap + 1, step)[..., ::gap]
            images = images.movedim((dims + 1, -1), (1, dims + 2))
            if kernel[-1] * images.shape[-1] < _LONG_RUN:
                images = images.contiguous()
        return images.unflatten(0, (len(a), -1))

    deltas = [delta.movedim(-dims - 1, -1) for _, delta in calls]

    width = layer.in_channels // groups * math.prod(kernel)

    def of_rows(rows: slice) -> SampleGradients:
        unfolded = [(patches(a[rows]), d[rows]) for (a, _), d in zip(calls, deltas, strict=True)]
        a, delta = _joined(unfolded, (groups, width), (groups, layer.out_channels // groups))
        return _products(a.transpose(1, 2), delta.transpose(1, 2))

    def weight() -> SampleGradients:
        count, numbers = len(deltas[0]), groups * width * deltas[0][0, ..., 0].numel()
        size = math.ceil(_PATCH_NUMBERS / numbers) if deltas[0].is_cpu else count
        norms, sums = zip(
            *(of_rows(slice(i, i + size)) for i in range(0, count, size)), strict=True
        )

        def weighted_sum(scale: Tensor) -> Tensor:
            parts = (each(part) for each, part in zip(sums, scale.split(size), strict=True))
            total = reduce(torch.add, parts)
            return total.view(layer.out_channels, *kernel, -1).movedim(-1, 1)

        return SampleGradients(torch.cat(norms), weighted_sum)

    def bias() -> SampleGradients:
        sums = [delta.sum(dim=tuple(range(1, delta.ndim - 1))) for delta in deltas]
        return _stored(torch.stack(sums).sum(dim=0))

    return {"weight": weight, "bias": bias}


def _embedding(layer: nn.Embedding, calls: Calls) -> ByName:
    ids, delta = _joined(calls, (), (layer.embedding_dim,))
    if layer.padding_idx is not None:
        delta = delta * (ids != layer.padding_idx)[..., None]

    def weighted_sum(scale: Tensor) -> Tensor:
        rows = (delta * scale[:, None, None]).nan_to_num_(0, 0, 0).flatten(0, 1)
        return rows.new_zeros(layer.weight.shape).index_add_(0, ids.flatten(), rows)

    # The gradients of a sample's equal tokens meet in one row: that of their first place in order.
    first = torch.searchsorted(ids.sort(dim=1).values, ids.contiguous())
    merged = torch.zeros_like(delta).scatter_add_(1, first[..., None].expand_as(delta), delta)
    return {"weight": lambda: SampleGradients(_stored(merged).squared_norms, weighted_sum)}


def _layer_norm(layer: nn.LayerNorm, calls: Calls) -> ByName:
    shape = layer.normalized_shape
    a, delta = _joined(calls, shape, shape)
    return {
        "weight": lambda: _stored((F.layer_norm(a, shape, eps=layer.eps) * delta).sum(dim=1)),
        "bias": lambda: _stored(delta.sum(dim=1)),
    }


def _group_norm(layer: nn.GroupNorm, calls: Calls) -> ByName:
    def normalised(a: Tensor) -> Tensor:
        return F.group_norm(a.flatten(0, 1), layer.num_groups, eps=layer.eps).view_as(a)

    def by_channel(terms: list[Tensor]) -> SampleGradients:
        sums = [term.sum(dim=(1, *range(3, term.ndim))) for term in terms]
        return _stored(torch.stack(sums).sum(dim=0))

    return {
        "weight": lambda: by_channel([normalised(a) * delta for a, delta in calls]),
        "bias": lambda: by_channel([delta for _, delta in calls]),
    }


RULES: dict[type[nn.Module], Callable[[Any, Calls], ByName]] = {
    nn.Linear: _linear,
    nn.Conv1d: _convolution,
    nn.Conv2d: _convolution,
    nn.Conv3d: _convolution,
    nn.Embedding: _embedding,
    nn.LayerNorm: _layer_norm,
    nn.GroupNorm: _group_norm,
}
