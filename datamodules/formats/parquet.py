"""Tables in Parquet files."""

from pathlib import Path

import pandas as pd

from flowdro.datamodules.formats.tables.base import FrameFormat


class Parquet(FrameFormat):
    """A Parquet file. A named index counts among its columns."""

    def load(self, path: Path) -> pd.DataFrame:
        frame = pd.read_parquet(path)
        named = [name for name in frame.index.names if name is not None and name not in frame]
        return frame.reset_index(named) if named else frame

    def save(self, frame: pd.DataFrame, out: Path) -> None:
        frame.to_parquet(out, index=False)
