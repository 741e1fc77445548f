"""Fixed features of images, on which a private linear model learns far more than on pixels.

Each image's features depend on that image alone, so they cost no privacy.

References:
    Tramèr and Boneh (2021), Differentially Private Learning Needs Better Features (or Much More
    Data).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowdro.base.errors import InputError
from flowdro.base.imports import optional

_LARGEST_SIDE = 2048


class Scattering(nn.Module):
    """Wavelet scattering of depth 2 with 8 angles, normalised in 27 groups of channels.

    Red, green and blue are nearly alike, and their differences would drown in the noise. So a
    colour image is taken as its brightness and two differences, each normalised on its own.

    Example:
        >>> Scattering((1, 8, 8))(torch.rand(5, 1, 8, 8)).shape
        torch.Size([5, 81, 2, 2])
    """

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        if min(shape[1:]) < 8:
            raise InputError(f"scattering needs images of 8×8 pixels or more, not {shape[1:]}.")
        # `kymatio.torch` does not import beside today's SciPy.
        frontend = optional("kymatio.scattering2d.frontend.torch_frontend", "features")
        self.transform = frontend.ScatteringTorch2D(J=2, shape=tuple(shape[1:]))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == 3:
            red, green, blue = x.unbind(dim=1)
            x = torch.stack([red + green + blue, red - blue, red - 2 * green + blue], dim=1)
        return F.group_norm(self.transform(x.contiguous()).flatten(1, 2), 27, eps=1e-10)


class Backbone(nn.Module):
    """The pooled features of a pretrained timm model, standardised within each image.

    Args:
        name: The model, perhaps with `@` and the side to which images are scaled for it.
    """

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        super().__init__()
        if shape[0] not in (1, 3):
            raise InputError(f"a timm model takes grey or colour images, not {shape[0]} channels.")
        timm, (name, _, side) = optional("timm", "features"), name.partition("@")
        if side and not (side.isdecimal() and 0 < int(side) <= _LARGEST_SIDE):
            raise InputError(
                f"the side in timm:{name}@{side} must be a number of pixels up to {_LARGEST_SIDE}."
            )
        try:
            self.model = timm.create_model(name, pretrained=True, num_classes=0)
        except Exception as error:  # The hub's client and timm each have errors of their own.
            raise InputError(
                f"cannot load the timm model {name!r}: {error}. Check its name. On a node without "
                "a network, load it once beforehand."
            ) from error
        given = timm.data.resolve_model_data_config(self.model)
        self.size = (int(side),) * 2 if side else given["input_size"][1:]
        if side:
            self._resize(name, given["input_size"][1])
        self.register_buffer(
            "moments", torch.tensor([given["mean"], given["std"]])[..., None, None]
        )

    @torch.no_grad()
    def _resize(self, name: str, own_side: int) -> None:
        try:
            if hasattr(self.model, "set_input_size"):
                self.model.set_input_size(self.size)
            self.model.eval()(torch.zeros(1, 3, *self.size))
        except Exception as error:  # Each architecture fails in its own way.
            raise InputError(
                f"the timm model {name!r} cannot take images of side {self.size[0]} ({error}). "
                f"Give another after the @, or leave it out for its own, {own_side}."
            ) from error

    def forward(self, x: Tensor) -> Tensor:
        mean, std = self.get_buffer("moments")
        x = F.interpolate((x - mean) / std, self.size, mode="bicubic", antialias=True)
        features = self.model(x.contiguous(memory_format=torch.channels_last))
        return F.layer_norm(features, features.shape[1:])


def feature_extractor(name: str, shape: Sequence[int]) -> nn.Module:
    """`scattering` or `timm:NAME`, frozen, for images of this shape with pixels from 0 to 1."""
    if len(shape) != 3:
        raise InputError(f"--features is for images, and the samples have shape {tuple(shape)}.")
    extractor = Scattering(shape) if name == "scattering" else Backbone(name[5:], shape)
    return extractor.eval().requires_grad_(False)
