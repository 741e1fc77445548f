"""New records as the inputs of a released model, by its preprocessing.json."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.core.batches import Keys
from flowdro.datamodules.formats.arrays import keys_among
from flowdro.datamodules.formats.images import Folder, Survey
from flowdro.datamodules.formats.npz import StoredArray, array_names
from flowdro.datamodules.formats.tables.file import Chunk, TableFile, open_table
from flowdro.datamodules.formats.tables.frames import frame_chunk, frame_table
from flowdro.datamodules.registry import FORMATS
from flowdro.privacy.dp.preprocessing import Feature, OneHot, Scaled, encode
from flowdro.privacy.dp.tables import misfit_notes, raw_values


@dataclass
class ReleaseInputs:
    """The records of a file, a folder, a DataFrame or an array.

    Attributes:
        names: A column that says which record each input is, once all have been read.
        notes: What reading them has changed or left out.
    """

    preprocessing: Mapping[str, Any]
    names: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def chunks(self, data: Any) -> Iterator[Tensor]:
        """The inputs in float32, before any fixed features."""
        kind, reading = self.preprocessing["kind"], self.preprocessing["reading"]
        path = Path(data).expanduser() if isinstance(data, str | Path) else None
        found = path and FORMATS.of(path)
        if kind == "table" and path and FORMATS.contents[str(found)].is_table:
            names = [column["name"] for column in self.preprocessing["columns"]]
            table = open_table(path, names, reading.get("delimiter"), reading.get("encoding"))
            yield self._rows(table, [c for c in table.chunks() if c.rows], reading.get("decimal"))
            lines = ", ".join(map(str, sorted(table.remarks)[:10]))
            self.notes += table.notes + [f"These lines hold no row: {lines}."] * bool(lines)
        elif kind == "table" and path is None:
            frame = self._frame(data)
            yield self._rows(frame_table(frame), [frame_chunk(frame)] * bool(len(frame)), ".")
        elif kind == "image" and path and path.is_dir():
            yield from self._images(Folder.scan(path))
        elif kind != "table" and path and found == "npz":
            keys = keys_among(names := array_names(path), Keys(reading.get("input_key"), None))
            array = StoredArray.open(path, keys.find_inputs(names))
            peak = max(rows.max() for rows in array.chunks())
            yield from (self._samples(rows, peak) for rows in array.chunks())
        elif path is None:
            rows = np.asarray(data.detach().cpu() if isinstance(data, Tensor) else data)
            yield self._samples(rows, rows.max(initial=0))
        else:
            wanted = {"table": "a table", "image": "an .npz file or a folder of images"}
            raise InputError(
                f"{path} is not like the training data. Give {wanted.get(kind, 'an .npz file')}."
            )

    def _frame(self, data: Any) -> pd.DataFrame:
        names = [column["name"] for column in self.preprocessing["columns"]]
        if isinstance(data, pd.DataFrame | Mapping):
            return pd.DataFrame(data)
        if np.shape(data)[1:] != (len(names),):
            raise InputError(f"give a DataFrame with the columns {names}, in their own units.")
        return pd.DataFrame(np.asarray(data), columns=names)

    def _rows(self, table: TableFile, chunks: list[Chunk], decimal: str | None) -> Tensor:
        if not chunks:
            raise InputError(f"{table.path} has no rows. Give some.")
        features = [_feature(**column) for column in self.preprocessing["columns"]]
        x = torch.from_numpy(raw_values(table, chunks, features, decimal)[1]).float()
        self.notes += misfit_notes(table.path, features, x)
        self.names["line"] = [line for chunk in chunks for line in chunk.lines]
        return encode(features, x)

    def _images(self, folder: Folder) -> Iterator[Tensor]:
        shape = self.preprocessing["shape"]
        if self.preprocessing["reading"]["scale"] != 255 or shape[0] not in (1, 3):
            self.notes.append("Pixels are read from 0 to 1. Were those of the training data?")
        self.notes += folder.notes + Survey(folder).notes(shape)
        self.names["file"] = [path.as_posix() for path in folder.images]
        samples = folder.samples(shape, None)
        return (samples.batch(indices)[0] for indices in samples.chunks())

    def _samples(self, rows: np.ndarray, peak: float) -> Tensor:
        shape, reading = tuple(self.preprocessing["shape"]), self.preprocessing["reading"]
        is_image, row = self.preprocessing["kind"] == "image", rows.shape[1:]
        x = torch.from_numpy(rows.astype(np.float32))
        if (
            is_image
            and row == (*shape[1:], shape[0])
            and (row != shape or reading.get("channels_last"))
        ):
            x = x.movedim(-1, 1)
        elif row != shape and not (is_image and shape[0] == 1 and row == shape[1:]):
            raise InputError(f"the samples have shape {row}, but the training data's had {shape}.")
        if not x.isfinite().all():
            raise InputError("the data holds NaN or infinite values. Fill or drop them.")
        scale = reading["scale"] if rows.dtype == np.uint8 or peak > 2 else 1
        note = "The images' values run above 1, and the model gets them unscaled, as in training."
        if is_image and scale == 1 and peak > 127 and note not in self.notes:
            self.notes.append(note)
        return x.reshape(-1, *shape) / scale


def _feature(**stored: Any) -> Feature:
    return OneHot(**stored) if "categories" in stored else Scaled(**stored)
