"""Private data of any kind, as what is public about it and a way to read its rows.

A bad cell is missing. A row without a readable label counts, and is not learned from.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.adapters.adapt import as_samples
from flowdro.datamodules.core.batches import Keys
from flowdro.datamodules.core.iteration import labels
from flowdro.datamodules.core.options import LoaderConfig
from flowdro.datamodules.core.samples import Samples, StreamedSamples, TensorSamples
from flowdro.datamodules.formats.images import Folder
from flowdro.datamodules.formats.npz import StoredArray, array_names
from flowdro.datamodules.registry import FORMATS
from flowdro.privacy.inputs.arrays import arranged, array_labels, described, finite
from flowdro.privacy.inputs.cells import cell_of, person_codes, to_number
from flowdro.privacy.inputs.preprocessing import OneHot, encode
from flowdro.privacy.inputs.schema import PublicSchema, template
from flowdro.privacy.inputs.tables import TextTable, frame_table, open_table

# The images of a folder are read in this shape, unless another is declared.
IMAGE_CHANNELS, IMAGE_SIZE = 3, (32, 32)


class Rows(NamedTuple):
    """Every row as a sample, and which of them could be read and have a label."""

    samples: Samples
    usable: np.ndarray


@dataclass(frozen=True)
class Declared:
    """All that decides how a row is read, beside the row itself.

    Attributes:
        label: The label's column in a table, or its array in an .npz file.
        person: Likewise the people's identifiers; or one for each row.
    """

    schema: PublicSchema | None
    label: str | None
    person: Any
    loader: LoaderConfig


@dataclass(frozen=True)
class Records:
    """Data whose rows have been counted and not yet read.

    Attributes:
        preprocessing: The contents of preprocessing.json that concern the data. It is public.
        people: Each row's `person_codes`, if people were named.
        table: The table, if the data is one.
        from_code: Whether the user's own code delivers the rows.
    """

    preprocessing: dict[str, Any]
    count: int
    read: Callable[[], Rows]
    people: np.ndarray | None = None
    table: TextTable | None = None
    from_code: bool = False

    @property
    def units(self) -> int:
        """The number of rows, or of people."""
        return self.count if self.people is None else int(self.people.max()) + 1


def open_records(data: Any, declared: Declared) -> Records:
    """Open a path, a DataFrame, a pair (x, y), a Dataset, a DataLoader or a datamodule."""
    for key in ("categorical", "drop", "keep"):
        if getattr(declared.loader, key):
            raise InputError(f"the schema decides what --loader.{key} would. Leave that out.")
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and hasattr(data[0], "shape")
    if isinstance(data, str | Path):
        records = _of_path(Path(data).expanduser(), declared)
    elif isinstance(data, pd.DataFrame):
        records = _of_table(frame_table(data), declared)
    elif is_pair:
        records = _of_pair(data[0], _as_array(data[1]), declared)
    elif isinstance(data, TensorSamples):
        records = _of_samples(data, declared, from_code=False)
    else:
        samples = data if isinstance(data, Samples) else as_samples(data, "train")
        check_distinct(samples)
        records = _of_samples(samples, declared, from_code=True)
    if declared.person is not None and records.people is None:
        if isinstance(declared.person, str):
            raise InputError(
                f"the data has no column {declared.person!r} that names people. Give a table or "
                "an .npz file with one, or in the library an identifier for each row."
            )
        records = replace(records, people=_people(declared.person, records.count))
    if records.count == 0 or records.units == 0:
        raise InputError("the data has no rows, or none that names a person. Give some.")
    return records


def _of_path(path: Path, declared: Declared) -> Records:
    kind = FORMATS.of(path)
    if kind == "npz":
        return _of_npz(path, declared)
    if path.is_dir():
        return _of_images(Folder.scan(path), declared)
    if declared.label is None:
        raise InputError(f"say which column of {path} holds the label, with --label.")
    names = [feature.name for feature in declared.schema.features] if declared.schema else []
    if not names and not np.isnan(to_number(declared.label, ".")):
        # A row could pass for the header, and the template of a schema would then show it.
        raise InputError("a table needs a header, and a public --schema that names its columns.")
    return _of_table(open_table(path, [*names, declared.label], declared.loader), declared)


def _of_table(table: TextTable, declared: Declared, y: np.ndarray | None = None) -> Records:
    person = declared.person if isinstance(declared.person, str) else None
    label = declared.label if y is None else None
    if y is None and label is None:
        raise InputError(f"say which column of {table.source} holds the label, with `label`.")
    others = {table.place(name): name for name in (label, person) if name is not None}
    schema = declared.schema
    if schema is None or not schema.features:
        columns = [name for at, name in enumerate(table.names) if name and at not in others]
        raise InputError(
            "a table needs a public --schema, since ranges and categories that come from its rows "
            "would lie outside ε. Fill in this one without looking at the rows, remove the columns "
            f"that are no features, and save it as schema.yaml:\n\n{template(columns)}"
        )
    for place in {table.place(feature.name) for feature in schema.features} & others.keys():
        role = "label" if others[place] == label else "person"
        raise InputError(f"the schema lists the {role} {others[place]!r} as a column. Remove it.")

    def read() -> Rows:
        x = torch.from_numpy(encode(schema.features, table.values(schema.features)))
        if y is None:
            targets, usable = schema.labels(table.column(label or ""), table.decimal)
        else:
            targets, usable = array_labels(y, schema)
        return Rows(TensorSamples(x, torch.from_numpy(targets)), usable)

    width = sum(len(f.categories) if isinstance(f, OneHot) else 1 for f in schema.features)
    inputs = {"kind": "table", "shape": (width,), "reading": {"scale": 1, "channels_last": False}}
    people = None if person is None else person_codes(table.column(person))
    return Records(_preprocessing(inputs, declared), len(table), read, people, table)


def _of_pair(x: Any, y: np.ndarray, declared: Declared) -> Records:
    if len(x) != len(y):
        raise InputError(f"there are {len(x):,} inputs but {len(y):,} labels. Give one for each.")
    if isinstance(x, pd.DataFrame):
        return _of_table(frame_table(x), declared, y)
    x = _as_array(x)
    names = [feature.name for feature in _schema(declared).features]
    if not names:
        return _of_arrays(x.shape, x.dtype, lambda: (x, y), declared)
    if x.shape[1:] != (len(names),):
        raise InputError(f"the inputs have shape {x.shape}. Give the schema's columns: {names}.")
    return _of_table(frame_table(pd.DataFrame(x, columns=names)), declared, y)


def _of_npz(path: Path, declared: Declared) -> Records:
    names, person = array_names(path), declared.person
    is_named = isinstance(person, str) and person in names
    keys = Keys(declared.loader.input_key, declared.label)
    if keys == Keys() and set(names) == {"arr_0", "arr_1"}:
        keys = Keys("arr_0", "arr_1")
    x_key, y_key = keys.find([name for name in names if not (is_named and name == person)])
    x, y = StoredArray.open(path, x_key), StoredArray.open(path, y_key, text=True)
    if x.shape[0] != y.shape[0]:
        raise InputError(f"{x} and {y_key!r} differ in length. Give a label for each sample.")
    declared = replace(declared, loader=replace(declared.loader, input_key=x_key))
    records = _of_arrays(x.shape, x.dtype, lambda: (np.vstack([*x.chunks()]), y.whole()), declared)
    if not is_named:
        return records
    identifiers = StoredArray.open(path, person, text=True).whole()
    return replace(records, people=_people(identifiers, records.count))


def _of_arrays(
    shape: tuple[int, ...],
    dtype: np.dtype,
    load: Callable[[], tuple[np.ndarray, np.ndarray]],
    declared: Declared,
) -> Records:
    preprocessing = _preprocessing(described(shape, dtype, declared.loader.layout), declared)

    def read() -> Rows:
        x, y = load()
        x = arranged(x, preprocessing)
        x = x.copy() if preprocessing["reading"]["scale"] == 255 else finite(x)
        targets, usable = array_labels(y, _schema(declared))
        return Rows(TensorSamples(torch.from_numpy(x), torch.from_numpy(targets)), usable)

    return Records(preprocessing, shape[0], read)


def _of_images(folder: Folder, declared: Declared) -> Records:
    loader = declared.loader
    shape = (loader.channels or IMAGE_CHANNELS, *(loader.size or IMAGE_SIZE))
    inputs = {"kind": "image", "shape": shape, "reading": {"scale": 255, "channels_last": False}}

    def read() -> Rows:
        images, count = folder.samples(shape, None), len(folder.images)
        y, usable = _schema(declared).labels(folder.names, ".")
        x = torch.zeros(count, *shape, dtype=torch.uint8)
        for index in range(count):
            try:
                with warnings.catch_warnings(action="ignore"):
                    x[index] = images.stored(torch.tensor([index]))[0][0]
            except Exception:  # A decoder can fail in any way.
                usable[index] = False
        return Rows(TensorSamples(x, torch.from_numpy(y)), usable)

    return Records(_preprocessing(inputs, declared), len(folder.images), read)


def _of_samples(samples: Samples, declared: Declared, from_code: bool) -> Records:
    """A built-in data set, or what the user's own code delivers. Either is taken as it comes."""
    shape = tuple(samples[0][0].shape)
    is_image = len(shape) == 3 and shape[0] <= min(shape[1:])
    # The user's own tensors may have any scale.
    reading = {"scale": 255 if is_image and not from_code else 1, "channels_last": False}
    inputs = {"kind": "image" if is_image else "array", "shape": shape, "reading": reading}

    def read() -> Rows:
        y, usable = array_labels(labels(samples).numpy(force=True), _schema(declared))
        relabelled = StreamedSamples(lambda at: samples.stored(at)[0].cpu(), torch.from_numpy(y))
        return Rows(relabelled.loaded(), usable)

    return Records(_preprocessing(inputs, declared), len(samples), read, from_code=from_code)


def check_distinct(samples: Samples) -> None:
    """Refuse the samples of a loader that has drawn some records twice."""
    # A loader's sampler becomes a view of its data set, which holds the indices that it drew.
    indices = getattr(samples, "indices", None)
    if indices is not None and len(indices.unique()) < len(indices):
        raise InputError(
            "the loader's sampler draws some records more than once, so ε would not hold for "
            "them. Pass its Dataset instead: DP-SGD draws its own lots."
        )


def _preprocessing(inputs: Mapping[str, Any], declared: Declared) -> dict[str, Any]:
    schema, loader = _schema(declared), declared.loader
    if schema.features and inputs["kind"] != "table":
        raise InputError("the schema has `columns`, and the data is no table. Remove them.")
    reading = {
        "input_key": loader.input_key,
        "delimiter": loader.separator,
        "decimal": loader.decimal,
        "encoding": loader.encoding,
    }
    return {
        **inputs,
        "classes": schema.declared,
        "label": schema.quantity and asdict(schema.quantity),
        "columns": [asdict(feature) for feature in schema.features],
        "reading": inputs["reading"] | reading,
    }


def _schema(declared: Declared) -> PublicSchema:
    if declared.schema is None:
        raise InputError(
            "declare the classes, since a list of those that occur would publish a class that one "
            'row has: --loader.classes "[cat, dog]", or a schema with `classes`. For regression, '
            "give a schema with the range of the `label`."
        )
    return declared.schema


def _people(identifiers: Any, count: int) -> np.ndarray:
    values = _as_array(identifiers)
    if values.shape != (count,):
        raise InputError(f"the people have shape {values.shape}. Give one for each of the rows.")
    pairs = zip(values.tolist(), pd.isna(values), strict=True)
    return person_codes(["" if is_gap else cell_of(value) for value, is_gap in pairs])


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    # Otherwise one value of a list or a Series could change the type of all the others.
    return np.asarray(values, dtype=object if isinstance(values, list | pd.Series) else None)
