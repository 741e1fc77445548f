"""How the time to read a table grows with its rows and with its columns."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import hardware, parser_for, verdict

from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.sources import open_data

# A workbook is several times slower to read, so it gets a tenth of the rows.
ROWS = {"csv": 10_000, "parquet": 10_000, "arff": 10_000, "xlsx": 1_000}
COLUMNS = 20


def table(rows: int, columns: int) -> pd.DataFrame:
    """Fractions, whole numbers, numbers with gaps and categories, in equal parts; and a label."""
    random = np.random.default_rng(0)
    kinds = [
        lambda: random.normal(size=rows).round(4),
        lambda: random.integers(0, 100, rows),
        lambda: np.where(random.random(rows) < 0.1, np.nan, random.random(rows).round(2)),
        lambda: random.choice(["north", "east", "south"], rows),
    ]
    cells = {f"c{at}": kinds[at % 4]() for at in range(columns)}
    return pd.DataFrame(cells | {"y": random.choice(["no", "yes"], rows)})


def save(frame: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".arff":
        lines = ["@relation r"]
        for name, cells in frame.items():
            kind = "numeric" if cells.dtype.kind in "if" else "{" + ",".join(cells.unique()) + "}"
            lines.append(f"@attribute {name} {kind}")
        rows = frame.to_csv(index=False, header=False, na_rep="?")
        path.write_text("\n".join([*lines, "@data", rows]))
    else:
        writers = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
        writers[path.suffix](path, index=False)


def seconds(path: Path, rows: int, columns: int, repeats: int) -> float:
    """The least processor time from the file to its three splits, with rules and units."""
    save(table(rows, columns), path)
    times = []
    for _ in range(repeats):
        start = time.process_time()
        open_data(DataSource(str(path), "y", assume_rules=True))
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    quick = parser_for(__doc__).parse_args().quick
    print(hardware(torch.device("cpu")))
    with tempfile.TemporaryDirectory() as folder:
        for suffix, rows in ROWS.items():
            rows, columns, repeats = (30, 2, 1) if quick else (rows, COLUMNS, 3)
            path = Path(folder, f"table.{suffix}")
            base = seconds(path, rows, columns, repeats)
            print(f"{suffix}: {base:.3f} s for {rows:,} rows of {columns} columns")
            longer = seconds(path, 10 * rows, columns, repeats)
            wider = seconds(path, rows, 10 * columns, repeats)
            verdict("ten times the rows", longer / base, most=11)
            verdict("ten times the columns", wider / base, most=11)


if __name__ == "__main__":
    main()
