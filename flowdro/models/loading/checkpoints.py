"""Reads the tensors and hyperparameters of a weights file, and runs none of its code.

`torch.load(weights_only=True)` refuses a checkpoint that holds so much as a `Path`. Here the
unpickler knows only how to build tensors, paths and plain containers, and puts an inert stand-in
wherever the file names anything else.
"""

import pickle
import tarfile
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from flowdro.base.errors import InputError

MAX_ENTRIES = 1_000_000

_REMEDY = "Save the weights with torch.save(model.state_dict(), path), or as safetensors."


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file's dicts, under its keys joined by dots."""
    with _reading(path):
        tensors = _flatten(_load(path))
    if not tensors:
        raise InputError(f"{path} holds no named tensors. {_REMEDY}")
    return tensors


def read_hyperparameters(path: Path) -> dict[str, Any]:
    """The arguments that a Lightning checkpoint has saved of its module. Other files have none."""
    with _reading(path):
        content = _load(path)
    if not isinstance(content, dict) or not isinstance(content.get("hyper_parameters"), dict):
        return {}
    saved, name = content["hyper_parameters"], content.get("hparams_name")
    if isinstance(name, str) and name != "kwargs":
        # The module was given all its settings as this one argument.
        return {name: saved}
    return {key: value for key, value in dict.items(saved) if isinstance(key, str)}


def is_plain(value: object) -> bool:
    """Whether a hyperparameter is a number, text, a path or None, or a container of only those."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list | tuple | set) and not isinstance(item, _StandIn):
            if id(item) not in seen:
                seen.add(id(item))
                pending += [*item, *dict.values(item)] if isinstance(item, dict) else item
        elif not isinstance(item, int | float | str | Path | None):
            return False
    return True


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"there is no weights file {path}. Paths start from {Path.cwd()}.")
    try:
        yield
    except Exception as error:  # A damaged zip or pickle can fail in almost any way.
        raise InputError(f"cannot read weights from {path}: {error}. {_REMEDY}") from error


def _load(path: Path) -> object:
    with path.open("rb") as file:
        head = file.read(9)
    if head[8:] == b"{":
        return load_file(path)
    # torch.load passes TorchScript and tar archives to other readers than our unpickler.
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                raise ValueError("it is a TorchScript program, and no weights file may run code")
    elif not head.startswith(pickle.PROTO) or tarfile.is_tarfile(path):
        raise ValueError("it is neither a PyTorch nor a safetensors file")
    inert_pickle = SimpleNamespace(
        __name__=__name__,
        Unpickler=_TensorUnpickler,
        load=lambda file, **options: _TensorUnpickler(file, **options).load(),
    )
    with path.open("rb") as file:
        return torch.load(file, "cpu", pickle_module=inert_pickle, weights_only=False)


class _StandIn(dict[Any, Any]):
    """Takes the place of any class, function or object, and keeps only its named contents."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def __call__(self, *args: object, **kwargs: object) -> "_StandIn":
        return _StandIn()

    def __setstate__(self, state: object = None) -> None:
        if isinstance(state, dict):
            dict.update(self, state)

    def extend(self, items: object) -> None:
        """Drop the items of an object that was a list."""

    append = add = extend
    __hash__ = object.__hash__  # type: ignore[assignment]


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("builtins", "__builtin__") and name == "set":
            return set
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return SimpleNamespace(dtype=torch.uint8)  # All that torch.load asks of it.
        # Each function is made anew, because a pickle can set attributes on what it is given.
        if module.partition(".")[0] == "pathlib" and name.endswith("Path"):
            return lambda *parts: Path(*parts)
        if module == "torch._utils" and name in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            return lambda *args: getattr(torch._utils, name)(*args)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
            return lambda rebuild, _type, args, _state: rebuild(*args)
        return _StandIn

    def load(self) -> Any:
        # In its older format, torch also accepts ids that make it write patch files.
        if load_storage := getattr(self, "persistent_load", None):
            self.persistent_load = lambda key: (  # type: ignore[method-assign]
                load_storage(key) if key[0] in ("storage", b"storage") else _StandIn
            )
        return super().load()


def _flatten(content: object) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    pending: list[tuple[str, object, frozenset[int]]] = [("", content, frozenset())]
    for prefix, value, enclosing in pending:
        if isinstance(value, Tensor) and prefix:
            tensors[prefix[:-1]] = value.detach()
        elif isinstance(value, dict | list | tuple) and id(value) not in enclosing:
            within = enclosing | {id(value)}
            pending += [(f"{prefix}{key}.", item, within) for key, item in _entries(value).items()]
        if len(pending) > MAX_ENTRIES:
            raise ValueError(f"it has over {MAX_ENTRIES:,} entries")
    return tensors


def _entries(value: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> dict[Any, Any]:
    """The items of a dict, the dicts of a list, or what `state_dict` would list for a module."""
    if not isinstance(value, dict):
        return {place: item for place, item in enumerate(value) if isinstance(item, dict)}
    entries = dict(dict.items(value))
    if not (isinstance(value, _StandIn) and "_modules" in entries):
        return entries
    transient = entries.get("_non_persistent_buffers_set", ())
    buffers = {name: item for name, item in entries["_buffers"].items() if name not in transient}
    return {**entries["_parameters"], **buffers, **entries["_modules"]}
