"""Builds the user's model from its spec."""

import inspect
from pathlib import Path
from typing import Any

from torch import nn

from flowdro.base.errors import InputError
from flowdro.base.imports import build, resolve
from flowdro.models.loading.checkpoints import is_plain, read_hyperparameters
from flowdro.models.loading.weights import load_weights


def load_model(spec: str, args: dict[str, Any], weights: Path | None) -> nn.Module:
    """Call the factory or class that `spec` names with `args`, and load `weights` into it."""
    model = resolve(spec)
    if not isinstance(model, nn.Module):
        model = build(spec, args, "--model_args")
    elif args:
        raise InputError(f"{spec} is already a model, so it takes no --model_args.")
    if not isinstance(model, nn.Module):
        raise InputError(f"{spec} returned {type(model).__name__}. Return a torch.nn.Module.")
    if weights is not None:
        _check_hyperparameters(model, spec, args, weights)
        load_weights(model, weights)
    return model


def load_trained_model(spec: str, args: dict[str, Any], weights: Path | None) -> nn.Module:
    """`load_model`, with the hyperparameters that a Lightning checkpoint has saved under `args`."""
    factory = resolve(spec)
    is_lightning = isinstance(factory, type) and hasattr(factory, "save_hyperparameters")
    if weights is None or not is_lightning:
        return load_model(spec, args, weights)
    saved = read_hyperparameters(weights)
    saved = {name: value for name, value in saved.items() if _takes(factory, name)}
    for name in sorted(saved.keys() - args.keys()):
        if not is_plain(saved[name]):
            raise InputError(
                f"{weights} has saved the hyperparameter {name!r} as an object, and no weights "
                "file may run code. Set it by --model_args, or name a function that builds "
                "the model as it was trained."
            )
    return load_model(spec, saved | args, weights)


def _check_hyperparameters(
    model: nn.Module, spec: str, args: dict[str, Any], weights: Path
) -> None:
    """Weights often fit a network that was built otherwise, as with another activation."""
    built = {key: value for key, value in getattr(model, "hparams", {}).items() if key not in args}
    saved = read_hyperparameters(weights) if built else {}
    for name, value in built.items():
        if name in saved and is_plain(saved[name]) and is_plain(value) and saved[name] != value:
            raise InputError(
                f"{weights} was trained with {name}={saved[name]!r}, and {spec} builds the model "
                f"with {value!r}. Build it as it was trained, or set that by --model_args."
            )


def _takes(factory: Any, name: str) -> bool:
    """Whether its constructor takes this argument. Lightning's own entries start with `_`."""
    parameters = inspect.signature(factory).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return name in parameters or (takes_any and not name.startswith("_"))
