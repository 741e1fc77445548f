"""How the rows of an array become samples, by its shape and its type and never by its values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowdro.base.errors import InputError
from flowdro.datamodules.core.layout import layout_of_shape
from flowdro.privacy.inputs.cells import cell_of, to_number
from flowdro.privacy.inputs.schema import PublicSchema

_BITS = {"False": "0", "True": "1"}


def described(shape: Sequence[int], dtype: np.dtype, layout: str | None) -> dict[str, Any]:
    """The `kind`, `shape` and `reading` of the samples in an array. Images of bytes are pixels."""
    if len(shape) < 2 or dtype.kind not in "biuf":
        raise InputError(
            f"the inputs have shape {tuple(shape)} and type {dtype}. Give numbers, with one row "
            "for each sample."
        )
    row = tuple(shape[1:])
    layout = layout or _usual_layout(row)
    if layout == "plain":
        return {"kind": "array", "shape": row, "reading": {"scale": 1, "channels_last": False}}
    if len(row) not in (2, 3):
        raise InputError(f"the samples have shape {row}, so they are no images. Give no layout.")
    channels_last = len(row) == 3 and layout == "channels_last"
    if channels_last:
        row = (row[2], *row[:2])
    reading = {"scale": 255 if dtype == np.uint8 else 1, "channels_last": channels_last}
    return {"kind": "image", "shape": (1, *row)[-3:], "reading": reading}


def arranged(rows: np.ndarray, preprocessing: Mapping[str, Any]) -> np.ndarray:
    """The rows in the shape of the samples, with the channels of images first."""
    shape, row = tuple(preprocessing["shape"]), rows.shape[1:]
    if preprocessing["kind"] == "image":
        could_be_last = row == (*shape[1:], shape[0])
        if could_be_last and (row != shape or preprocessing["reading"].get("channels_last")):
            return np.moveaxis(rows, -1, 1)
        if (1, *row) == shape:
            return rows[:, None]
    if row != shape:
        raise InputError(f"the samples have shape {row}, but the training data's have {shape}.")
    return rows


def finite(rows: np.ndarray) -> np.ndarray:
    """A copy in float32, in which whatever is not finite is missing, and so 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nan_to_num(rows.astype(np.float32), copy=False, posinf=0, neginf=0)


def array_labels(values: np.ndarray, schema: PublicSchema) -> tuple[np.ndarray, np.ndarray]:
    """`PublicSchema.labels` of an array. Where no class is a number, numbers are their indices."""
    classes = schema.classes or []
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if classes and values.shape[1:] == (len(classes),):
        return (values == 1).argmax(axis=1), (values == 1).sum(axis=1) == 1
    if values.ndim != 1:
        raise InputError(f"a label has shape {values.shape[1:]}. Give one value for each sample.")
    cells = [cell_of(value) for value in values.tolist()]
    y, labelled = schema.labels(cells, ".")
    if classes and all(np.isnan(to_number(name, ".")) for name in classes):
        schema = PublicSchema([str(index) for index in range(len(classes))], None, [])
    numbers, is_number = schema.labels([_BITS.get(cell, cell) for cell in cells], ".")
    return np.where(labelled, y, numbers), labelled | is_number


def _usual_layout(row: tuple[int, ...]) -> str:
    return "channels_first" if len(row) == 2 else layout_of_shape(row, "the samples")
