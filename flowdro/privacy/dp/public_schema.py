"""The public description of a table: all that is known of it without reading a private row."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from flowdro import storage
from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.base.text import name_key
from flowdro.datamodules.core.labels import class_key
from flowdro.datamodules.formats.tables.cells import to_category
from flowdro.privacy.dp.preprocessing import Feature, OneHot, Scaled


@dataclass(frozen=True)
class PublicSchema:
    """The classes of the label, and a feature for each column that is used."""

    classes: list[str]
    features: list[Feature]


def read_schema(path: Path) -> PublicSchema:
    """Read `classes`, and `columns` with `{low, high}` or a list of categories for each."""
    try:
        return _parsed(yaml.load(path.read_bytes(), _TextLoader))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML in UTF-8: {reason}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def category_key(text: str) -> str:
    """What all spellings of a category share. Every mark of a missing value is one category."""
    return class_key(to_category(text.strip()))


class _TextLoader(yaml.BaseLoader):
    """Keeps every scalar as text, where YAML would read the category `no` as false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _check_distinct([name_key(str(key.value)) for key, _ in node.value], "the keys")
        return super().construct_mapping(node, deep)


def _parsed(written: Any) -> PublicSchema:
    if not isinstance(written, dict):
        raise InputError("a schema needs the keys `classes` and `columns`.")
    for key in written:
        check_choice("key", key, ("format", "classes", "columns"))
    if (found := written.get("format")) not in (None, known := str(storage.PUBLIC_SCHEMA.version)):
        raise InputError(f"format is {found}, and this flowdro reads format {known}.")
    classes, columns = written.get("classes"), written.get("columns")
    if not _is_names(classes) or len(classes or ()) < 2:
        raise InputError("list the values of the label under `classes`, as in [no, yes].")
    if not isinstance(columns, dict) or not columns:
        raise InputError("give each column's range or categories under `columns`.")
    _check_distinct([class_key(name) for name in written["classes"]], "the classes")
    return PublicSchema(written["classes"], [_feature(*column) for column in columns.items()])


def _feature(name: str, written: Any) -> Feature:
    if _is_names(written):
        _check_distinct([category_key(text) for text in written], f"the categories of {name!r}")
        return OneHot(name, written)
    if isinstance(written, dict) and written.keys() == {"low", "high"}:
        with suppress(TypeError, ValueError):
            low, high = float(written["low"]), float(written["high"])
            if -math.inf < low < high < math.inf:
                return Scaled(name, (low + high) / 2, (high - low) / 2, (low, high))
    raise InputError(
        f"the column {name!r} is described as {written!r}. Give a range such as "
        "{low: 0, high: 99.5}, with low below high, or a list of categories."
    )


def _is_names(written: Any) -> bool:
    return isinstance(written, list) and {type(item) for item in written} == {str}


def _check_distinct(names: list[str], what: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]!r} appears twice among {what}. Keep one.")


def template(columns: Iterable[str]) -> str:
    """A schema to fill in, which holds nothing of a table but the names of its columns."""
    lines = [f"  {json.dumps(name, ensure_ascii=False)}: {{low: _, high: _}}" for name in columns]
    advice = "columns:  # a public range for numbers, or a list such as [red, green]"
    return "\n".join(["classes: [_, _]", advice, *lines])
