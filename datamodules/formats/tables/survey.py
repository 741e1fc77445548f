"""A first pass over a table, to learn what each column holds and how numbers are written."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from flowdro.base.errors import InputError
from flowdro.datamodules.core.labels import FEW_VALUES
from flowdro.datamodules.core.limits import MAX_CATEGORIES, check_size
from flowdro.datamodules.formats.tables.file import Chunk, TableFile
from flowdro.datamodules.formats.tables.text_cells import WITH_UNIT, plain_numbers, to_number

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|index|idx|row)|.*[a-z](Id|ID)")
_CODE = re.compile(r"[^\W\d_].*\d")
_FRACTION = re.compile(r"[.,]\d*[1-9]")


@dataclass
class Profile:
    """What is known of one column.

    Attributes:
        tally: Whether to count all distinct cells, even if they are numbers.
        counts: How often each cell occurs. Counting stops when there are too many.
        numbers: The count of cells that are numbers under either decimal mark.
        texts: The count of cells that are neither numbers nor missing.
        codes: The count of those texts that are a number behind letters, such as AB 1042.
        units: The count of those texts that are numbers with a unit.
        examples: The first cell, with its line, that has a `unit` or a `fraction`, is a
            number only under the mark `.` or only under `,`, or is `unclear` like 1,234.
    """

    tally: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    numbers: int = 0
    texts: int = 0
    codes: int = 0
    units: int = 0
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)
    _last: float | None = None
    _counts_up: bool = True
    _all_counted: bool = True

    def add(self, cells: list[str], lines: list[int]) -> None:
        limit = MAX_CATEGORIES if self.tally or self.texts >= self.numbers else 5 * FEW_VALUES
        self._all_counted &= len(self.counts) <= limit
        counts = Counter(cells)
        if self._all_counted:
            self.counts.update(counts)
        values = plain_numbers(cells, ".")
        self._counts_up = self._counts_up and values is not None and self._goes_on(values)
        # Once a column has shown its decimal mark, plain numbers can show nothing new.
        if values is None and "," in self.examples:
            values = plain_numbers(cells, ",")
            is_settled = "fraction" in self.examples
        else:
            is_settled = {".", "fraction"} <= self.examples.keys() or "." not in "".join(cells)
        if values is not None and is_settled:
            self.numbers += int((~np.isnan(values)).sum())
            return
        for cell, count in counts.items():
            for kind in self._classify(cell, count) - self.examples.keys():
                self.examples[kind] = (lines[cells.index(cell)], cell)

    @property
    def is_numeric(self) -> bool:
        """Whether most of the cells that hold anything are numbers, and not just codes."""
        are_codes = self.codes >= max(0.05 * self.numbers, 3) and "fraction" not in self.examples
        return self.numbers >= max(self.texts, 1) and not are_codes

    @property
    def has_units(self) -> bool:
        """Whether most of the text is numbers with a unit, which must not pass for categories."""
        return 2 * self.units > self.texts

    @property
    def is_counted(self) -> bool:
        """Whether `counts` is complete."""
        return self._all_counted and len(self.counts) <= MAX_CATEGORIES

    def is_identifier(self, name: str) -> bool:
        """Whether the column seems to name the rows rather than describe them."""
        filled, distinct = self.numbers + self.texts, len(self.counts)
        if self.is_numeric and "fraction" in self.examples and not self.texts:
            return False
        if name.startswith("Unnamed: ") or (self._counts_up and filled > FEW_VALUES):
            return True
        if _ID_NAME.fullmatch(name):
            return distinct > min(FEW_VALUES, filled / 2)
        return not self.is_numeric and (
            not self.is_counted or distinct > max(FEW_VALUES, filled / 2)
        )

    def _goes_on(self, values: np.ndarray) -> bool:
        sequence = values if self._last is None else np.append(self._last, values)
        self._last = values[-1]
        return bool((np.diff(sequence) == 1).all())

    def _classify(self, cell: str, count: int) -> set[str]:
        point, comma = to_number(cell, "."), to_number(cell, ",")
        if point is None and comma is None:
            self.texts += count
            self.codes += count * bool(_CODE.fullmatch(cell))
            if not WITH_UNIT.fullmatch(cell):
                return set()
            self.units += count
            return {"unit"}
        if point is not None and np.isnan(point):
            return set()
        self.numbers += count
        kinds = {"fraction"} if _FRACTION.search(cell) else set()
        if point != comma:
            kinds.add("." if comma is None else "," if point is None else "unclear")
        return kinds


class TableSurvey:
    """The profile of each column in `chunks`. All distinct cells of the `tallied` are counted."""

    def __init__(
        self, table: TableFile, chunks: Iterable[Chunk], tallied: Collection[int] = ()
    ) -> None:
        self.table, count = table, 0
        self.profiles = [Profile(tally=place in tallied) for place in range(len(table.names))]
        for chunk in (chunk for chunk in chunks if chunk.rows):
            count += len(chunk.rows)
            check_size(str(table.path), [count])
            for place, profile in enumerate(self.profiles):
                profile.add(chunk.column(place), chunk.lines)

    def profile(self, name: str) -> Profile:
        return self.profiles[self.table.index(name)]

    def decimal(self, numeric: Iterable[str], usual: str | None = None) -> str:
        """The decimal mark that these columns prove, as 0,5 and 1.25 do and 1,234 does not.

        Without proof it is the `usual` one, that of the training data.
        """
        shown: dict[str, list[str]] = {".": [], ",": [], "unclear": []}
        table, has_unclear_comma = self.table, False
        for place in map(table.index, numeric):
            for kind in shown.keys() & (examples := self.profiles[place].examples):
                line, cell = examples[kind]
                shown[kind].append(f"{cell!r} (line {line}, column {table.names[place]!r})")
                has_unclear_comma |= kind == "unclear" and "," in cell
        if shown["."] and shown[","]:
            raise InputError(
                f"{table.path} has both decimal marks: {shown['.'][0]} and {shown[','][0]}. "
                "Use one throughout, or name the column in --loader.categorical."
            )
        if shown["."] or shown[","]:
            return "." if shown["."] else ","
        if usual is not None:
            return usual
        # Semicolons are the sign of a country that writes 1.234 for a thousand and more.
        if has_unclear_comma or (shown["unclear"] and table.delimiter == ";"):
            raise InputError(
                f"{table.path}: {shown['unclear'][0]} could have a decimal mark or a thousands "
                "mark. Set --loader.decimal to '.' or ','."
            )
        return "."
