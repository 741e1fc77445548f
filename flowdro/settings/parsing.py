"""From a preset or a YAML file, and flags, to a job's config. Nothing here imports torch."""

import ast
import copy
import dataclasses
import functools
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.base.yaml_files import read_yaml

Config = TypeVar("Config")
ByKey = Callable[[type], dict[str, Any]]

# To mypy, the class of a mutable dataclass is not hashable.
_per_class = cast(Callable[[ByKey], ByKey], functools.cache)


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a config's values come from, beside the defaults.

    Attributes:
        preset_keys: The keys that the `preset` sets.
        given: The keys that the user set, in flags or in a file of their own.
    """

    preset: str | None
    preset_keys: list[str]
    given: list[str]


def is_preset(source: object) -> bool:
    """Whether a `config` names a preset, rather than a file or the settings themselves."""
    return isinstance(source, str) and not source.lower().endswith((".yaml", ".yml"))


def presets(job: str) -> dict[str, Any]:
    """The files of a job's presets, by name."""
    folder = resources.files("flowdro.configs") / job
    files = sorted(folder.iterdir(), key=str) if folder.is_dir() else []
    return {file.name.removesuffix(".yaml"): file for file in files if file.name.endswith(".yaml")}


def read_config(job: str, name: str) -> dict[str, Any]:
    """The nested settings of a YAML file, or else of the job's preset of that name."""
    if not is_preset(name):
        return read_yaml(Path(name).expanduser())
    check_choice("preset", name, presets(job))
    return read_yaml(presets(job)[name])


def build_config(
    kind: type[Config],
    base: Mapping[str, Any],
    flags: Mapping[str, Any] | None = None,
    preset: str | None = None,
) -> Config:
    """The config with `base` over its defaults, and `flags`, by dotted key, over that.

    A `RunConfig` also learns its `origin`, for which `preset` is the name of `base`, if it has one.
    """
    values, flags = flattened(base, keys_of(kind)), dict(flags or {})
    for key in [*values, *flags]:
        check_choice("key", key, keys_of(kind))
    config, cleared = kind(), set[str]()
    for pair in getattr(kind, "ALTERNATIVES", ()):
        if any(as_flag(flags.get(key)) != "null" for key in pair):
            cleared |= {*pair}
    values = {key: value for key, value in values.items() if key not in cleared}
    changes = parsed(kind, values | flags)
    if "origin" in vars(config):
        # To give one of two alternatives is to choose that the other is unset.
        given = {*flags} | {key for key in cleared if defaults_of(kind)[key] is None}
        of_preset = values.keys() if preset else set()
        changes["origin"] = Origin(
            preset, sorted(of_preset), sorted(given | (values.keys() - of_preset))
        )
    return replaced(config, changes)


def parsed(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Flags' texts or YAML's values by dotted key, as the types of those keys."""
    hints = keys_of(kind)
    return copy.deepcopy({k: _parsed(k, as_flag(value), hints[k]) for k, value in values.items()})


@_per_class
def keys_of(kind: type) -> dict[str, Any]:
    """The type of each dotted key of a config. A field that is not compared is no key."""
    hints = get_type_hints(kind)
    keys: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        hint = hints[field.name]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            keys |= {f"{field.name}.{key}": inner for key, inner in keys_of(hint).items()}
        elif field.compare:
            keys[field.name] = hint
    return keys


def as_plain(config: Any) -> dict[str, Any]:
    """A config as nested dicts and lists, for YAML, with its groups of keys last."""
    plain = json.loads(json.dumps(config, default=_fields))
    return dict(sorted(plain.items(), key=lambda item: isinstance(item[1], dict)))


def values_of(config: Any) -> dict[str, Any]:
    """A config's values as JSON, by dotted key."""
    return flattened(as_plain(config), keys_of(type(config)))


@_per_class
def defaults_of(kind: type) -> dict[str, Any]:
    """The default of each dotted key, as JSON."""
    return values_of(kind())


def changed(config: Any) -> dict[str, Any]:
    """The dotted keys that are not at their defaults, with their values."""
    return {k: v for k, v in values_of(config).items() if v != defaults_of(type(config))[k]}


def flattened(
    nested: Mapping[str, Any], keys: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Nested settings by dotted key. A value of one of the `keys` may itself be a mapping."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        if key not in keys and isinstance(value, Mapping):
            flat |= flattened(value, keys, f"{key}.")
        elif value is not None or key in keys or not any(k.startswith(f"{key}.") for k in keys):
            flat[key] = value
    return flat


def as_flag(value: Any) -> str:
    """A value from YAML as it would be typed after its flag."""
    if isinstance(value, str):
        return value
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text.replace("Infinity", ".inf").replace("NaN", ".nan")


def _options(hint: Any) -> Sequence[Any]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]


def _as_yaml(text: str, hint: Any) -> str:
    """Let a list key take one value, a name stay text, and a number be `inf` or `nan`."""
    if re.fullmatch(r"0\d+", text) and "str" not in str(hint):
        text = str(int(text))
    if "float" in str(hint):
        text = re.sub(r"(?<![.\w])(inf|nan)\b", r".\1", text.lower())
    lists = [option for option in _options(hint) if get_origin(option) is list]
    if not lists or text == "null":
        return text
    bracketed = text.lstrip().startswith("[")
    if str in _options(hint) and not bracketed:
        return text
    if get_args(lists[0]) != (str,):
        # "0,5" may be a half as well as two numbers, so it is passed on as text, to be refused.
        return text if bracketed else f"[{json.dumps(text) if ',' in text else text}]"
    try:
        # This loader reads `no` and `2020` as the names that they are here.
        return json.dumps(yaml.load(text, yaml.BaseLoader) if bracketed else [text])
    except yaml.YAMLError:
        return text


# A sweep builds thousands of configs, nearly all from the same few values.
@functools.lru_cache(maxsize=4096)
def _parsed(key: str, text: str, hint: Any) -> Any:
    """One value. jsonargparse converts and checks it, unless it is text."""
    options = set(_options(hint))
    if key != "label":  # A column may be called None.
        text = _from_python(text, hint)
    # The parser reads all values as YAML, to which "#1" is a comment and 2:00:00 a number.
    is_name = options == {str, NoneType} and text != "null"
    if is_name or (str in options and re.match(r"0\d|.*:", text)):
        return text
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--value", type=hint)
    try:
        return parser.parse_args([f"--value={_as_yaml(text, hint)}"]).value
    except ArgumentError as error:
        raise InputError(f"{key} is {text}, but {_expected(text, hint)}") from error


def _expected(text: str, hint: Any) -> str:
    """What a value should have been."""
    wanted = inspect.formatannotation(hint).replace("None", "null")
    percentage = re.fullmatch(r"(\d+\.?\d*) ?%", text)
    if percentage and "float" in wanted:
        return f"it must be a plain number. For that share, write {float(percentage[1]) / 100:g}."
    if "list" in wanted or "tuple" in wanted:
        return f'it must be of type {wanted}. A list is written "[1, 2]".'
    return f"it must be of type {wanted}."


def _from_python(text: str, hint: Any) -> str:
    """None, and lists, tuples and dicts as Python prints them, which is how W&B's agents do."""
    if text == "None" and NoneType in _options(hint):
        return "null"
    if text.startswith(("(", "[", "{")) and str not in _options(hint):
        with suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval(text)
            if isinstance(value, tuple) or re.search(r"\bNone\b", text):
                return as_flag(value)
    return text


def replaced(config: Any, values: Mapping[str, Any]) -> Any:
    """The config with these values for its dotted keys."""
    changes, groups = {}, defaultdict[str, dict[str, Any]](dict)
    for key, value in values.items():
        group, _, inner = key.partition(".")
        if inner:
            groups[group][inner] = value
        else:
            changes[key] = value
    changes |= {group: replaced(getattr(config, group), inner) for group, inner in groups.items()}
    return dataclasses.replace(config, **changes)


def _fields(config: Any) -> dict[str, Any]:
    return {f.name: getattr(config, f.name) for f in dataclasses.fields(config) if f.compare}
