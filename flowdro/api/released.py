"""`flowdro.load_release`: a model that `tune` or `release` wrote, with its preprocessing."""

import math
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from flowdro import storage
from flowdro.api.release_inputs import ReleaseInputs
from flowdro.base.errors import InputError
from flowdro.base.files import digest
from flowdro.base.imports import source_file
from flowdro.models.backends import in_float32
from flowdro.models.copying import copied
from flowdro.models.features import feature_extractor
from flowdro.models.loading.user import load_model
from flowdro.privacy.dp.metrics import as_logits
from flowdro.privacy.dp.sgd.ghost_clipping import linear_stack
from flowdro.privacy.dp.sgd.preparation import prepared
from flowdro.training.features import BATCH_SIZE


class ReleasedModel:
    """Classifies records as they were given for training. `load_release` makes one.

    Attributes:
        model: The network, on the CPU. It takes the records after their preprocessing.
        classes: The class names, in the order of the probabilities.
        privacy: The contents of privacy.json.
    """

    def __init__(
        self, model: nn.Module, preprocessing: Mapping[str, Any], privacy: dict[str, Any]
    ) -> None:
        self.model, self.privacy, self._preprocessing = model.eval(), privacy, preprocessing
        self.classes: list[str] = preprocessing["classes"]
        name, shape = preprocessing.get("features"), preprocessing["shape"]
        self._features = feature_extractor(name, shape) if name else nn.Identity()

    def predict(self, x: Any) -> np.ndarray:
        """The name of each record's likeliest class. See `predict_proba`."""
        return np.array(self.classes)[self.predict_proba(x).argmax(axis=1)]

    def predict_proba(self, x: Any) -> np.ndarray:
        """Each record's probability of each class. DP-SGD's are often poorly calibrated.

        Args:
            x: A DataFrame of raw rows, an array or a tensor of samples, or the path of a file or
                a folder of images.
        """
        probabilities, inputs = self._classified(x)
        for note in inputs.notes:
            warnings.warn(note, stacklevel=2)
        return probabilities

    @torch.no_grad()
    @in_float32()
    def _classified(self, data: Any) -> tuple[np.ndarray, ReleaseInputs]:
        inputs, network, parts = ReleaseInputs(self._preprocessing), None, []
        for chunk in inputs.chunks(data):
            for x in map(self._features, chunk.split(BATCH_SIZE)):
                if network is None:
                    network = prepared(copied(self.model), x).eval()
                logits = as_logits(network(x.to(next(network.parameters()))))
                parts.append(logits[:, : len(self.classes)].cpu().double().softmax(dim=1))
        return torch.cat(parts).numpy(), inputs


def load_release(folder: str | Path, model: nn.Module | None = None) -> ReleasedModel:
    """Open the folder that `flowdro tune` or `flowdro release` wrote.

    Args:
        model: An untrained network of your own to hold the weights. By default the code that the
            folder names is run again, if it is unchanged. So open only folders that you trust.
    """
    return opened(Path(folder).expanduser(), lambda arguments: model)


def opened(folder: Path, own: Callable[[dict[str, Any]], nn.Module | None]) -> ReleasedModel:
    """`load_release`, where `own` gives the user's network, or None, for its stored arguments."""
    for name in ("privacy.json", "preprocessing.json", "weights.safetensors"):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the --out of flowdro tune or release.")
    privacy = storage.RELEASE.read_json(folder / "privacy.json", "epsilon", "caveats")
    for name, expected in privacy.get("sha256", {}).items():
        if name != "schema" and digest(folder / name) != expected:
            raise InputError(f"{folder / name} is not the file that was released. Restore it.")
    given = storage.RELEASE.read_json(folder / "preprocessing.json", "kind", "classes", "model")
    with storage.RELEASE.reading(path := folder / "weights.safetensors"):
        weights = load_file(path)
    stored = given.get("own_model") or {}
    model = own(stored.get("arguments", {}))
    model = copied(_network(given, weights) if model is None else model).cpu()
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"the model is not the one that was trained: {error}") from error
    return ReleasedModel(model, given, privacy)


def _network(given: Mapping[str, Any], weights: dict[str, Tensor]) -> nn.Module:
    if own := given.get("own_model"):
        if (code := source_file(own["spec"])) and digest(code) == own["sha256"]:
            return load_model(own["spec"], own["arguments"], None)
    else:
        layers = [weights.get(f"{index}.weight") for index in range(1, len(given["model"]), 2)]
        sizes = [math.prod(layer.shape[1:]) for layer in layers if layer is not None]
        with torch.random.fork_rng(devices=[]):
            stack = linear_stack(sizes[0], len(given["classes"]), sizes[1:]) if sizes else None
        if stack is not None and str(stack).splitlines() == given["model"]:
            return stack
    raise InputError(
        "this is a network of your own, whose code has moved, has changed or was not recorded. "
        "Name it with --model file.py:name, or give load_release an untrained one as `model`."
    )
