"""Finds a model that is no torch module: in the user's code, or in a model file."""

import inspect
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from flowdro.base.errors import InputError
from flowdro.base.imports import build, optional, resolve
from flowdro.models.loading.catboost_model import CatBoostModel
from flowdro.models.loading.onnx_model import OnnxModel

METHODS = ("predict_proba", "decision_function", "predict")


def is_estimator(model: object) -> bool:
    """Whether it gives predictions, by one of the `METHODS` or by being called."""
    predicts = callable(model) or any(hasattr(model, name) for name in METHODS)
    return predicts and not isinstance(model, nn.Module | type)


def load_any_model(spec: str, args: dict[str, Any]) -> Any:
    """The model that `spec` names or builds. A function that needs just the rows is the model."""
    found = resolve(spec)
    if isinstance(found, nn.Module) or (is_estimator(found) and not callable(found)):
        if args:
            raise InputError(f"{spec} is already a model, so it takes no --model_args.")
        return found
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(found).parameters.values()  # type: ignore[arg-type]
        needed = [
            p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        if is_estimator(found) and len(needed) == 1 and not args:
            return found
    model = build(spec, args, "--model_args")
    if not (isinstance(model, nn.Module) or is_estimator(model)):
        raise InputError(
            f"{spec} returned {type(model).__name__}. Return a torch.nn.Module, a function of "
            f"the rows, or an object with one of {', '.join(METHODS)}."
        )
    return model


def load_model_file(path: Path) -> Any:
    """The model in an ONNX file, or in the own file of CatBoost, LightGBM or XGBoost."""
    if path.suffix.lower() == ".onnx":
        return OnnxModel(path)
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"CBM1":
        return CatBoostModel.load(path)
    name = "lightgbm" if start == b"tree" else "xgboost"
    library = optional(name, "trees")
    try:
        return BoostedTrees(library.Booster(model_file=str(path)))
    except Exception as error:  # Each library has an error of its own.
        raise InputError(
            f"{path} is no model file of XGBoost, LightGBM or CatBoost. Save it with their "
            "save_model, or export it as a file that ends in .onnx."
        ) from error


def adapted(model: Any) -> Any:
    """The model, or for a bare booster or CatBoost what gives it scikit-learn's interface."""
    if type(model).__name__ == "Booster" and library_of(model) in ("xgboost", "lightgbm"):
        return BoostedTrees(model)
    return CatBoostModel(model) if library_of(model) == "catboost" else model


class BoostedTrees:
    """A bare `Booster` of either library, with the trees that early stopping has kept."""

    def __init__(self, booster: Any) -> None:
        self.booster, self.is_xgboost = booster, library_of(booster) == "xgboost"
        names = booster.feature_names if self.is_xgboost else booster.feature_name()
        self.n_features_in_ = booster.num_features() if self.is_xgboost else booster.num_feature()
        if names and names[0] != "Column_0":
            self.feature_names_in_ = names

    def predict(self, rows: Any, raw: bool = False) -> np.ndarray:
        """What the booster's objective gives, such as probabilities; or its `raw` margins."""
        if not self.is_xgboost:
            return self.booster.predict(rows, raw_score=raw)
        kind, rounds = "margin" if raw else "value", (0, self.rounds)
        return self.booster.inplace_predict(rows, iteration_range=rounds, predict_type=kind)

    @cached_property
    def objective(self) -> str:
        """The name of the objective, as its library writes it into a file."""
        if self.is_xgboost:
            return json.loads(self.booster.save_config())["learner"]["objective"]["name"]
        return self.booster.dump_model(num_iteration=1).get("objective", "custom").split()[0]

    @cached_property
    def outputs(self) -> int:
        """How many classes have trees of their own, or else 1."""
        if not self.is_xgboost:
            return self.booster.num_model_per_iteration()
        settings = json.loads(self.booster.save_config())["learner"]["learner_model_param"]
        return max(int(settings["num_class"]), 1)

    @property
    def rounds(self) -> int:
        """How many of XGBoost's rounds count."""
        best = self.booster.attr("best_iteration")
        return self.booster.num_boosted_rounds() if best is None else int(best) + 1


def library_of(model: object) -> str:
    return type(model).__module__.partition(".")[0]
