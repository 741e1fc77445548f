"""The public description of data: all that is known of it without reading a private row."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from flowdro import storage
from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.base.text import name_key
from flowdro.base.yaml_files import LimitedComposer
from flowdro.privacy.inputs.cells import category_key, cell_of, class_key, codes
from flowdro.privacy.inputs.preprocessing import Feature, OneHot, Scaled

# A label outside its range is clamped to just beyond ±1, so that such labels can be counted.
BEYOND = 1.001


@dataclass(frozen=True)
class PublicSchema:
    """The label, and for a table a feature for each column that is used.

    Attributes:
        classes: The values of the label, or None if it is a quantity.
        quantity: For such a label, its range.
        declared: The classes as they were declared, which may be numbers or truth values.
    """

    classes: list[str] | None
    quantity: Scaled | None
    features: list[Feature]
    declared: list[Any] | None = None

    def labels(self, cells: Sequence[str], decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Class indices, or quantities from −1 to 1; and which cells hold a label at all."""
        if self.quantity is not None:
            values = self.quantity.read(cells, decimal)
            low, high = self.quantity.limits or (-math.inf, math.inf)
            y = self.quantity(values)[:, 0]
            y[(values < low) | (values > high)] *= BEYOND
            return y, ~np.isnan(values)
        values = codes(cells, self.classes or (), class_key)
        return np.nan_to_num(values).astype(np.int64), ~np.isnan(values)


def declared_schema(
    schema: Mapping[str, Any] | str | Path | None, classes: Sequence[str] | None
) -> PublicSchema | None:
    """The schema that was given, or its file's; or one of the `classes` alone."""
    if schema is None:
        return _with_numbers(as_schema({"classes": classes})) if classes else None
    if classes:
        raise InputError("the schema decides what --loader.classes would. Leave that out.")
    return (
        as_schema(schema) if isinstance(schema, Mapping) else read_schema(Path(schema).expanduser())
    )


def read_schema(path: Path) -> PublicSchema:
    """Read a YAML file with the keys of `as_schema`."""
    try:
        return _with_numbers(as_schema(yaml.load(path.read_bytes(), _TextLoader)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML in UTF-8: {reason}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_schema(written: Any) -> PublicSchema:
    """From `classes` or a `label` range, and `columns` with a range or the categories of each."""
    if not isinstance(written, Mapping):
        raise InputError("a schema needs the keys `classes` and `columns`.")
    for key in written:
        check_choice("key", key, ("format", "classes", "label", "columns"))
    version = storage.PUBLIC_SCHEMA.version
    if str(written.get("format", version)) not in map(str, range(1, version + 1)):
        raise InputError(f"format is {written['format']}, and this flowdro reads format {version}.")
    columns = written.get("columns", {})
    if not isinstance(columns, Mapping):
        raise InputError("give each column's range or categories under `columns`.")
    features = [_feature(str(name), column) for name, column in columns.items()]
    if "label" in written and "classes" not in written:
        quantity = _range("label", written["label"])
        if quantity is None:
            raise InputError("give the `label` a range, such as {low: 0, high: 99.5}.")
        return PublicSchema(None, quantity, features)
    classes = _names(written.get("classes"))
    if classes is None or len(classes) < 2 or "label" in written:
        raise InputError(
            "either list the values of the label under `classes`, as in [no, yes], or for "
            "regression give its range under `label`, as in {low: 0, high: 99.5}."
        )
    _check_distinct([class_key(name) for name in classes], "the classes")
    values = [each.item() if isinstance(each, np.generic) else each for each in written["classes"]]
    is_plain = {type(value) for value in values} in ({int}, {float}, {bool})
    return PublicSchema(classes, None, features, values if is_plain else classes)


def _with_numbers(schema: PublicSchema) -> PublicSchema:
    """A file or a flag gives every class as text, though `[0, 1]` declares whole numbers."""
    names = schema.declared or []
    if names and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(name), re.ASCII) for name in names):
        return replace(schema, declared=[int(name) for name in names])
    return schema


def template(columns: Iterable[str]) -> str:
    """A schema to fill in, which holds nothing of a table but the names of its columns."""
    return "\n".join(
        [
            "classes: [_, _]  # or for regression, label: {low: _, high: _}",
            "columns:  # a public range for numbers, or a list such as [red, green]",
            *(f"  {json.dumps(name, ensure_ascii=False)}: {{low: _, high: _}}" for name in columns),
        ]
    )


class _TextLoader(LimitedComposer, yaml.BaseLoader):
    """Keeps every scalar as text, where YAML would read the category `no` as false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _check_distinct([name_key(str(key.value)) for key, _ in node.value], "the keys")
        return super().construct_mapping(node, deep)


def _feature(name: str, written: Any) -> Feature:
    categories = _names(written)
    if categories:
        _check_distinct([category_key(text) for text in categories], f"the categories of {name!r}")
        return OneHot(name, categories)
    feature = _range(name, written)
    if feature is None:
        raise InputError(
            f"the column {name!r} is described as {written!r}. Give a range such as "
            "{low: 0, high: 99.5}, with low below high, or a list of categories."
        )
    return feature


def _range(name: str, written: Any) -> Scaled | None:
    if isinstance(written, Mapping) and written.keys() == {"low", "high"}:
        with suppress(TypeError, ValueError):
            low, high = float(written["low"]), float(written["high"])
            if -math.inf < low < high < math.inf:
                return Scaled.between(name, low, high)
    return None


def _names(written: Any) -> list[str] | None:
    if not isinstance(written, list | tuple | range | np.ndarray):
        return None
    if any(isinstance(item, list | Mapping) for item in written):
        return None
    return [cell_of(item) for item in written]


def _check_distinct(names: list[str], what: str) -> None:
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise InputError(f"{repeated[0]!r} appears twice among {what}. Keep one.")
