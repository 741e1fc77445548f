"""New records as the inputs of a released model, by its preprocessing.json.

They are read as the private rows were. But they are the caller's own, so where that would pass
over a cell, the general reader finds out how the file is written, or names the fault.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowdro.base.errors import InputError
from flowdro.datamodules.core.options import LoaderConfig
from flowdro.datamodules.registry import FORMATS
from flowdro.privacy.inputs.arrays import arranged
from flowdro.privacy.inputs.misfits import UNREADABLE, misfit_notes, misfits
from flowdro.privacy.inputs.preprocessing import Feature, Scaled, encode, stored_feature
from flowdro.privacy.inputs.tables import TextTable, frame_table, open_table


@dataclass
class ReleaseInputs:
    """The records of a file, a folder, a DataFrame or an array.

    Attributes:
        reading: A table's `encoding`, `delimiter` or `decimal`, if not the training data's.
        names: A column that says which record each input is, once all have been read.
        notes: What reading them has changed or left out.
    """

    preprocessing: Mapping[str, Any]
    reading: Mapping[str, str | None] = field(default_factory=dict)
    names: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def chunks(self, data: Any) -> Iterator[np.ndarray]:
        """The inputs in float32, before any fixed features."""
        kind = self.preprocessing["kind"]
        path = Path(data).expanduser() if isinstance(data, str | Path) else None
        found = path and FORMATS.of(path)
        if kind == "table" and path and FORMATS.contents[str(found)].is_table:
            yield self._rows(self._file(path))
        elif kind == "table" and path is None:
            yield self._rows(frame_table(self._frame(data)))
        elif kind == "image" and path and path.is_dir():
            yield from self._images(path)
        elif kind != "table" and path and found == "npz":
            yield from self._arrays(path)
        elif path is None:
            rows = data.numpy(force=True) if hasattr(data, "detach") else np.asarray(data)
            yield self._samples(rows, rows.max(initial=0))
        else:
            wanted = {"table": "a table", "image": "an .npz file or a folder of images"}
            raise InputError(
                f"{path} is not like the training data. Give {wanted.get(kind, 'an .npz file')}."
            )

    @property
    def _columns(self) -> list[str]:
        return [column["name"] for column in self.preprocessing["columns"]]

    def _loader(self) -> LoaderConfig:
        stored = self.preprocessing["reading"]
        keys = ("encoding", "delimiter", "decimal")
        chosen: dict[str, Any] = {key: self.reading.get(key) or stored.get(key) for key in keys}
        loader = LoaderConfig(**chosen)
        loader.check()
        return loader

    def _frame(self, data: Any) -> pd.DataFrame:
        if isinstance(data, pd.DataFrame | Mapping):
            return pd.DataFrame(data)
        if np.shape(data)[1:] != (len(self._columns),):
            raise InputError(f"give a DataFrame with the columns {self._columns}, in their units.")
        return pd.DataFrame(np.asarray(data), columns=self._columns)

    @property
    def _features(self) -> list[Feature]:
        return [stored_feature(column) for column in self.preprocessing["columns"]]

    def _file(self, path: Path) -> TextTable:
        loader = self._loader()
        with suppress(InputError):
            table = open_table(path, self._columns, loader)
            if not table.broken and self._unreadable(table) is None:
                return table

        from flowdro.datamodules.formats.tables import table as general

        found = general.open_table(path, self._columns, loader.separator, loader.encoding)
        numeric = [feature.name for feature in self._features if isinstance(feature, Scaled)]
        decimal = loader.decimal or found.decimal(numeric)
        columns = {name: found.columns[found.index(name)] for name in self._columns}
        columns |= {name: found.numbers(found.index(name), decimal) for name in numeric}
        self.notes += found.notes
        table = frame_table(pd.DataFrame(columns))
        return replace(table, source=str(path), lines=found.frame.index.tolist())

    def _unreadable(self, table: TextTable) -> str | None:
        """The place of a cell that is no number, or that was in another encoding."""
        for feature in self._features:
            cells = table.column(feature.name)
            undecoded = [row for row, cell in enumerate(cells) if "\ufffd" in cell]
            for row in [*undecoded, *misfits(table, feature).get(UNREADABLE, ())]:
                return f"{cells[row]!r} (line {table.lines[row]}, column {feature.name!r})"
        return None

    def _rows(self, table: TextTable) -> np.ndarray:
        if not len(table):
            raise InputError(f"{table.source} has no rows. Give some.")
        fault, features = self._unreadable(table), self._features
        if fault is not None:
            raise InputError(f"cannot read {fault} in {table.source}. Correct or empty that cell.")
        self.notes += misfit_notes(table, features)
        self.names["line"] = list(table.lines)
        return encode(features, table.values(features))

    def _images(self, path: Path) -> Iterator[np.ndarray]:
        from flowdro.datamodules.formats.images import Folder, Survey

        folder, shape = Folder.scan(path), self.preprocessing["shape"]
        if self.preprocessing["reading"]["scale"] != 255 or shape[0] not in (1, 3):
            self.notes.append("Pixels are read from 0 to 1. Were those of the training data?")
        self.notes += folder.notes + Survey(folder).notes(shape)
        self.names["file"] = [path.as_posix() for path in folder.images]
        samples = folder.samples(shape, None)
        return (samples.batch(indices)[0].numpy() for indices in samples.chunks())

    def _arrays(self, path: Path) -> Iterator[np.ndarray]:
        from flowdro.datamodules.core.batches import Keys
        from flowdro.datamodules.formats.npz import StoredArray, array_names

        names = array_names(path)
        known = (self.preprocessing["reading"].get("input_key"), "arr_0")
        keys = Keys(next((key for key in known if key in names), None))
        array = StoredArray.open(path, keys.find_inputs(names))
        peak = max(rows.max() for rows in array.chunks())
        return (self._samples(rows, peak) for rows in array.chunks())

    def _samples(self, rows: np.ndarray, peak: float) -> np.ndarray:
        x = arranged(rows, self.preprocessing).astype(np.float32)
        if not np.isfinite(x).all():
            raise InputError("the data holds NaN or infinite values. Fill or drop them.")
        scale = self.preprocessing["reading"]["scale"] if rows.dtype == np.uint8 or peak > 2 else 1
        note = "The images' values run above 1, and the model gets them unscaled, as in training."
        is_image = self.preprocessing["kind"] == "image"
        if is_image and scale == 1 and peak > 127 and note not in self.notes:
            self.notes.append(note)
        return x / np.float32(scale)
