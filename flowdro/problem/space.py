"""The space in which a flow moves: that of the inputs, or an auto-encoder's latent space."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class InputSpace(nn.Module):
    """The inputs' own space, in standard units. `shape` is that of one state."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)

    def encode(self, standard: Tensor) -> Tensor:
        """The state of each sample."""
        return standard

    def delta(self, standard: Tensor, state: Tensor, offset: Tensor) -> Tensor:
        """The delta of each sample when its state moves by `offset`."""
        return offset


class LatentSpace(InputSpace):
    """The latent space of a frozen auto-encoder. Distance is still counted between inputs.

    Args:
        plain: Decode the moved state as it is, as the paper does. The reconstruction error then
            counts as distance, and is often more than any useful radius.
    """

    def __init__(
        self, shape: Sequence[int], encoder: nn.Module, decoder: nn.Module, *, plain: bool
    ) -> None:
        super().__init__(shape)
        self.encoder, self.decoder, self.plain = encoder, decoder, plain

    def encode(self, standard: Tensor) -> Tensor:
        return self.encoder(standard).float()

    def delta(self, standard: Tensor, state: Tensor, offset: Tensor) -> Tensor:
        # The decoded difference cancels the reconstruction error, so no offset means no delta.
        # In half precision that difference would be mostly rounding.
        with torch.autocast(state.device.type, enabled=False):
            return self.decoder(state + offset) - (standard if self.plain else self.decoder(state))
