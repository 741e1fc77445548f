"""The network of a release, and its fixed features."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.models.backends import in_float32
from flowdro.models.copying import copied
from flowdro.models.features import feature_extractor
from flowdro.models.loading.user import load_model
from flowdro.privacy.dp.sgd.ghost_clipping import linear_stack
from flowdro.privacy.dp.sgd.preparation import prepared
from flowdro.privacy.release import own_code
from flowdro.privacy.release.packing import fingerprint
from flowdro.training.devices import choose_device

_BATCH_SIZE = 64


class ReleaseNetwork:
    """Maps inputs to outputs of shape (n, width) on the accelerator. `model` stays on the CPU."""

    def __init__(
        self,
        weights: bytes,
        given: Mapping[str, Any],
        own: Callable[[dict[str, Any]], nn.Module | None] | None,
        accelerator: str,
    ) -> None:
        state, self.device = load(weights), choose_device(accelerator)
        model = own((given["own_model"] or {}).get("arguments", {})) if own else None
        self.model = copied(_network(given, state) if model is None else model).cpu().eval()
        try:
            self.model.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"the model is not the one that was trained: {error}") from error
        self._features = _extractor(given).to(self.device)

    @torch.no_grad()
    @in_float32()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        network, parts = None, []
        for batch in torch.from_numpy(inputs).split(_BATCH_SIZE):
            x = self._features(batch.to(self.device))
            if network is None:
                network = prepared(copied(self.model).to(self.device), x).eval()
            parts.append(network(x.to(next(network.parameters()))).reshape(len(x), -1).cpu())
        return torch.cat(parts).numpy()


def _extractor(given: Mapping[str, Any]) -> nn.Module:
    if not given["features"]:
        return nn.Identity()
    extractor = feature_extractor(given["features"], given["shape"])
    if given["features_sha256"] not in (None, fingerprint(extractor)):
        raise InputError(
            f"the weights of {given['features']} are not those that the model was trained on, so "
            "its predictions would be wrong. Restore the earlier ones in the hub's cache."
        )
    return extractor


def _network(given: Mapping[str, Any], weights: dict[str, Tensor]) -> nn.Module:
    own = given["own_model"]
    if own:
        spec = own_code.found(own)
        if spec is not None:
            return load_model(spec, own["arguments"], None)
    else:
        layers = [weights.get(f"{index}.weight") for index in range(1, len(given["model"]), 2)]
        sizes = [math.prod(layer.shape[1:]) for layer in layers if layer is not None]
        with torch.random.fork_rng(devices=[]):
            stack = (
                linear_stack(sizes[0], len(given["classes"] or ()), sizes[1:]) if sizes else None
            )
        if stack is not None and str(stack).splitlines() == given["model"]:
            return stack
    raise InputError(
        "this is a network of your own, whose code has moved, has changed or was not recorded. "
        "Name it with --model file.py:name, or give load_release an untrained one as `model`."
    )
