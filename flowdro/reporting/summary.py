"""What a command has to tell its user, and how numbers are written for people."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flowdro.base.text import figure
from flowdro.reporting.answer import Answer, Verdict
from flowdro.runs.folder import RunFolder

Rows = Sequence[Mapping[str, str]]

_PERCENTAGES = (
    "accuracy",
    "balanced_accuracy",
    "clean_accuracy",
    "accuracy_se",
    "auc",
    "recall",
    "precision",
    "type1",
    "type2",
    "top_tenth_share",
)


@dataclass(frozen=True)
class Summary:
    """The answer in a sentence, a table of text, caveats, and a last line on where things are.

    Attributes:
        tables: More tables, by title.
        text: What is to be printed first, exactly as it is.
        status: The command's exit status.
        answer: The ladder of figures that comes first, if there is one.
    """

    headline: str
    rows: Rows = field(default_factory=list)
    notes: Sequence[str] = field(default_factory=list)
    footer: str = ""
    tables: Mapping[str, Rows] = field(default_factory=dict)
    text: str = ""
    status: int = 0
    answer: Answer | None = None
    verdict: Verdict | None = None


def summarise(run: RunFolder, footer: str = "") -> Summary:
    """A run's `headline` and `notes`, with its own `rows` or else some `columns` of its results."""
    record = run.record
    rows = record.get("rows")
    if rows is None:
        rows = read_rows(run.path / "results.csv", record["columns"])
    return Summary(
        record["headline"],
        rows,
        record["notes"],
        footer,
        record.get("tables", {}),
        answer=Answer.from_record(record["answer"]) if "answer" in record else None,
        verdict=Verdict(**record["verdict"]) if record.get("verdict") else None,
    )


def read_rows(path: Path, columns: Sequence[str] | None = None) -> list[dict[str, str]]:
    """Some or all columns of a result table, with numbers rounded, and empty columns left out."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in columns or rows[0] if any(row.get(name) for row in rows)]
    return [{name: cell(name, row[name]) for name in names} for row in rows]


def cell(column: str, text: str) -> str:
    """A value of a result table, as that column is shown."""
    try:
        value = float(text)
    except ValueError:
        return text
    if column in _PERCENTAGES:
        return f"{value:.1%}"
    if column.endswith("seconds"):
        return f"{value:.2f}"
    if column == "gradients":
        return f"{value:.0f}"
    if column == "radius":
        return f"{value:g}"
    return text if text.isdigit() or not math.isfinite(value) else figure(value)
