"""A model in an ONNX file, run by ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowdro.base.errors import InputError
from flowdro.base.imports import optional

_TYPES = {"float": "float32", "double": "float64", "string": "object"}
_CLASS_LISTS = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")


class OnnxModel:
    """A graph that takes all the rows as one input, or each column as an input of its name.

    It gives one output, which is read as a function's is; or labels and then their probabilities,
    as the converters of scikit-learn, XGBoost, LightGBM and CatBoost write it.
    """

    def __init__(self, path: Path) -> None:
        onnx, runtime = optional("onnx", "onnx"), optional("onnxruntime", "onnx")
        try:
            graph = onnx.load(path, load_external_data=False).graph
            self.session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # Protobuf and the runtime each have errors of their own.
            raise InputError(f"ONNX Runtime cannot load {path}: {error}") from error
        self.inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        self.outputs = [output.name for output in outputs]
        gives_labels = outputs[0].type in ("tensor(int64)", "tensor(string)")
        if len(outputs) > (2 if gives_labels else 1):
            raise InputError(
                f"{path} has the outputs {self.outputs}, and does not say which is its prediction. "
                "Export it with that one alone."
            )
        if len(outputs) == 2:
            self.predict_proba = self._probabilities
        if len(self.inputs) > 1:
            self.feature_names_in_ = [given.name for given in self.inputs]
        elif len(shape := self.inputs[0].shape) == 2 and isinstance(shape[1], int):
            self.n_features_in_ = shape[1]

        last = [node for node in graph.node if {*node.output} & {*self.outputs}]
        self.is_regressor = any(node.op_type.endswith("Regressor") for node in last)
        for attribute in (attribute for node in last for attribute in node.attribute):
            if attribute.name in _CLASS_LISTS:
                self.classes_ = [*attribute.ints] or [name.decode() for name in attribute.strings]

    def predict(self, rows: Any) -> np.ndarray:
        """The first output."""
        return self._run(self.outputs[0], rows)

    def _probabilities(self, rows: Any) -> np.ndarray:
        return self._run(self.outputs[1], rows)

    def _run(self, output: str, rows: Any) -> np.ndarray:
        feed = {}
        for given in self.inputs:
            kind = given.type.removeprefix("tensor(").removesuffix(")")
            values = np.asarray(rows if len(self.inputs) == 1 else rows[given.name])
            if values.ndim < len(given.shape):
                values = values[:, None]
            feed[given.name] = values.astype(_TYPES.get(kind, kind))
        # An export from torch takes batches of one row, unless it was told otherwise.
        size = 1 if self.inputs[0].shape[:1] == [1] else len(rows)
        parts = []
        for start in range(0, len(rows), size):
            batch = {name: values[start : start + size] for name, values in feed.items()}
            (found,) = self.session.run([output], batch)
            # A ZipMap gives a dict from class to probability for each row.
            is_mapped = isinstance(found, list)
            parts.append(pd.DataFrame(found)[self.classes_].to_numpy() if is_mapped else found)
        return np.concatenate(parts)
