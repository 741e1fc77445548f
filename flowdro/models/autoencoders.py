"""The built-in auto-encoders, in whose latent space a flow may move."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from flowdro.base.errors import InputError


class Encoder(nn.Module):
    """Gives the mean of a sample's code. A variational body also yields its log variance."""

    def __init__(self, body: nn.Module, *, variational: bool) -> None:
        super().__init__()
        self.body, self.variational = body, variational

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).chunk(2, dim=1)[0] if self.variational else self.body(x)


class Codec(nn.Module):
    """An encoder, its decoder, and the shape of one code."""

    def __init__(self, encoder: Encoder, decoder: nn.Module, shape: Sequence[int]) -> None:
        super().__init__()
        self.encoder, self.decoder, self.shape = encoder, decoder, tuple(shape)


def dense(shape: Sequence[int], latent: int, width: int) -> Codec:
    """A fully connected auto-encoder with `latent` dimensions."""

    def stack(inputs: int, outputs: int) -> list[nn.Module]:
        hidden = [nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()]
        return [*hidden, nn.Linear(width, outputs)]

    size = math.prod(shape)
    encoder = Encoder(nn.Sequential(nn.Flatten(), *stack(size, latent)), variational=False)
    return Codec(encoder, nn.Sequential(*stack(latent, size), nn.Unflatten(1, (*shape,))), [latent])


def variational(shape: Sequence[int], latent: int, width: int) -> Codec:
    """A convolutional VAE whose code has `latent` channels and a quarter of the image's side."""
    if len(shape) != 3 or shape[1] % 4 or shape[2] % 4:
        raise InputError(
            "the encoder 'vae' needs images whose sides are multiples of 4, but the samples have "
            f"shape {tuple(shape)}. Use the encoder 'ae'."
        )
    down = nn.Sequential(
        nn.Conv2d(shape[0], width, 4, stride=2, padding=1),
        _Residual(width),
        nn.Conv2d(width, 2 * width, 4, stride=2, padding=1),
        _Residual(2 * width),
        nn.Conv2d(2 * width, 2 * latent, 3, padding=1),
    )
    up = nn.Sequential(
        nn.Conv2d(latent, 2 * width, 3, padding=1),
        _Residual(2 * width),
        nn.ConvTranspose2d(2 * width, width, 4, stride=2, padding=1),
        _Residual(width),
        nn.ConvTranspose2d(width, shape[0], 4, stride=2, padding=1),
    )
    return Codec(Encoder(down, variational=True), up, [latent, shape[1] // 4, shape[2] // 4])


CODECS: dict[str, Callable[[Sequence[int], int, int], Codec]] = {"ae": dense, "vae": variational}


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)
