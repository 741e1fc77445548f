"""`flowdro.load_release`: a model that `tune` or `release` made, with its preprocessing.

A linear model of a table or an array predicts without importing torch.
"""

import hashlib
import json
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from safetensors.numpy import load
from scipy.special import softmax

from flowdro import storage
from flowdro.api.release_inputs import ReleaseInputs
from flowdro.base.errors import InputError
from flowdro.privacy.release.folder import FILES, write_files

if TYPE_CHECKING:
    from torch import nn

    from flowdro.api.release_network import ReleaseNetwork

# The user's network for the arguments that a release has stored, or None to find its code.
OwnNetwork = Callable[[dict[str, Any]], "nn.Module | None"]


class ReleasedModel:
    """Predicts for records as they were given for training. `tune` and `load_release` make one.

    Attributes:
        classes: As they were declared, in the order of the probabilities. Regression has none.
        privacy: The contents of privacy.json.
    """

    def __init__(
        self,
        files: Mapping[str, bytes],
        preprocessing: Mapping[str, Any],
        privacy: dict[str, Any],
        own: OwnNetwork | None,
        accelerator: str,
    ) -> None:
        self._files, self._preprocessing, self._own = files, preprocessing, own
        self._accelerator, self.privacy = accelerator, privacy
        self.classes: list[Any] = preprocessing["classes"] or []
        layers = [line.strip().partition("(in_")[0] for line in preprocessing["model"][2:]]
        is_plain = own is None and not (preprocessing["own_model"] or preprocessing["features"])
        self._is_linear = is_plain and layers == ["(1): Linear", ")"]

    @classmethod
    def of(cls, network: "nn.Module", files: Mapping[str, bytes], accelerator: str) -> Self:
        """The release of a network that has just been trained, and `packed` as these files."""
        from flowdro.models.wrappers import unwrapped

        given, privacy = json.loads(files["preprocessing.json"]), json.loads(files["privacy.json"])
        own = (lambda arguments: unwrapped(network)) if given["own_model"] else None
        return cls(files, given, privacy, own, accelerator)

    @property
    def model(self) -> "nn.Module":
        """The network, on the CPU. It takes the records after their preprocessing."""
        return self._network.model

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the release to a new or an empty folder, which may then be published."""
        write_files(Path(folder).expanduser(), self._files, overwrite)

    def predict(self, x: Any) -> np.ndarray:
        """Each record's class, or its quantity. See `predict_proba`."""
        return self.decided(self._warned_outputs(x))

    def predict_proba(self, x: Any) -> np.ndarray:
        """Each record's probability of each class.

        Args:
            x: A DataFrame of raw rows, an array or a tensor of samples, or the path of a file or
                a folder of images.
        """
        if not self.classes:
            raise InputError("this model predicts a quantity, which has no probabilities.")
        return self._warned_outputs(x)

    def outputs(self, data: Any, **reading: str | None) -> tuple[np.ndarray, ReleaseInputs]:
        """The probabilities or the scaled quantities, and what reading the records has found.

        Args:
            reading: A table's `encoding`, `delimiter` or `decimal`, if not the training data's.
        """
        inputs = ReleaseInputs(self._preprocessing, reading)
        forward = self._linear if self._is_linear else self._network
        outputs = np.concatenate([forward(x) for x in inputs.chunks(data)]).astype(np.float64)
        if not self.classes:
            return outputs, inputs
        if outputs.shape[1] == 1:  # It is the logit of class 1 against class 0.
            outputs = np.hstack([np.zeros_like(outputs), outputs])
        return softmax(outputs[:, : len(self.classes)], axis=1), inputs

    def decided(self, outputs: np.ndarray) -> np.ndarray:
        """The predictions that these `outputs` stand for."""
        if not self.classes:
            label = self._preprocessing["label"]
            return label["centre"] + label["scale"] * outputs[:, 0].clip(-1, 1)
        # For balanced accuracy, a rare class needs less probability than a common one.
        shares = self.privacy.get("class_shares") or 1
        return np.array(self.classes)[(outputs / shares).argmax(axis=1)]

    def _warned_outputs(self, x: Any) -> np.ndarray:
        outputs, inputs = self.outputs(x)
        for note in inputs.notes:
            warnings.warn(note, stacklevel=3)
        return outputs

    def _linear(self, x: np.ndarray) -> np.ndarray:
        weights = load(self._files["weights.safetensors"])
        return x.reshape(len(x), -1) @ weights["1.weight"].T + weights.get("1.bias", 0)

    @cached_property
    def _network(self) -> "ReleaseNetwork":
        from flowdro.api.release_network import ReleaseNetwork

        weights = self._files["weights.safetensors"]
        return ReleaseNetwork(weights, self._preprocessing, self._own, self._accelerator)


def load_release(
    folder: str | Path, model: "nn.Module | None" = None, accelerator: str = "auto"
) -> ReleasedModel:
    """Open the folder that `flowdro tune` or `flowdro release` wrote.

    Args:
        model: An untrained network of your own to hold the weights. By default the code that the
            folder names is run again, if it is unchanged. So open only folders that you trust.
        accelerator: Where a network and its features run. `auto` takes a GPU if there is one.
    """
    own = None if model is None else lambda arguments: model
    return opened(Path(folder).expanduser(), own, accelerator)


def opened(folder: Path, own: OwnNetwork | None, accelerator: str) -> ReleasedModel:
    """`load_release`, for a network that is made only once its arguments are known."""
    files = {name: (folder / name).read_bytes() for name in FILES if (folder / name).is_file()}
    for name in sorted({*FILES} - {*files, "privacy.md"}):
        raise InputError(f"{folder} has no {name}. Give the --out of flowdro tune or release.")
    privacy = storage.RELEASE.read_json(folder / "privacy.json", "epsilon", "caveats")
    for name, content in files.items():
        found = hashlib.sha256(content).hexdigest()
        if privacy.get("sha256", {}).get(name, found) != found:
            raise InputError(f"{folder / name} is not the file that was released. Restore it.")
    given = storage.RELEASE.read_json(folder / "preprocessing.json", "kind", "classes", "model")
    released = ReleasedModel(files, given, privacy, own, accelerator)
    # Weights or code that do not fit are refused now, and not at the first prediction.
    with storage.RELEASE.reading(folder / "weights.safetensors"):
        if released._is_linear:
            released._linear(np.zeros((1, *given["shape"]), np.float32))
        else:
            released.model.eval()
    return released
