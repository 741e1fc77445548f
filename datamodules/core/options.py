"""Where the data comes from and how to read it. Nothing here imports torch, pandas or numpy."""

import filecmp
import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from flowdro.base.checks import check_choice, check_positive
from flowdro.base.errors import InputError, unknown
from flowdro.base.imports import is_spec, source_file
from flowdro.datamodules.registry import BUILT_IN, DATA_SET, DATAMODULE, FORMATS, Contents

LearningTask = Literal["classification", "regression"]


@dataclass
class LoaderConfig:
    """How to read your own data. Most files need none of these.

    Attributes:
        val_fraction: Share of the data held out to calibrate the radius.
        test_fraction: Share of the data held out to report on, unless there is test data.
        classes: The class names in the order of the model's outputs. By default whole numbers
            are the indices themselves, and other names are sorted.
        args: Arguments for your own datamodule.
        input_key: The name of the inputs in an .npz file or in a dict batch.
        layout: Where the channels of the images in an .npz file are, or `plain` if its samples
            are not images. By default this follows from their shape.
        image_size: The side, or [height, width], to which the images of a folder are scaled and
            cropped. By default, their commonest size.
        channels: 1 to read a folder's images as grey, 3 as colour. By default, grey if all are.
        delimiter: What separates the cells of a table. By default, one of , ; tab and |.
        decimal: The decimal mark of a table. By default, whichever its numbers prove.
        encoding: The text encoding of a table. By default UTF-8, else Windows-1252.
        categorical: Columns to treat as categories, though they hold numbers.
        drop: Columns that are not features, or parts of a datamodule's batches that are no inputs.
        keep: Columns that are features, though they look like identifiers.
    """

    val_fraction: float = 0.15
    test_fraction: float = 0.2
    classes: list[str] | None = None
    args: dict[str, Any] = field(default_factory=dict)
    input_key: str | None = None
    layout: Literal["channels_first", "channels_last", "plain"] | None = None
    image_size: int | tuple[int, int] | None = None
    channels: Literal[1, 3] | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    categorical: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Refuse values that no data could make sense of."""
        check_positive(
            **{"loader.val_fraction": self.val_fraction, "loader.test_fraction": self.test_fraction}
        )
        if self.val_fraction + self.test_fraction >= 1:
            raise InputError(
                "loader.val_fraction and loader.test_fraction leave nothing to train on; "
                "keep their sum below 1."
            )
        if self.classes is not None and len(set(self.classes)) < max(len(self.classes), 2):
            raise InputError("loader.classes needs two or more names, each once.")
        if self.size is not None:
            check_positive(**{"loader.image_size": min(self.size)})
        if self.separator is not None and len(self.separator) != 1:
            raise InputError(f"loader.delimiter is {self.delimiter!r}; give one character, or tab.")
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"unknown loader.encoding {self.encoding!r}. Give one such as utf-8 or cp1250."
            ) from None

    @property
    def size(self) -> tuple[int, int] | None:
        """`image_size` as (height, width)."""
        side = self.image_size
        return (side, side) if isinstance(side, int) else side

    @property
    def separator(self) -> str | None:
        """`delimiter`, with the ways of typing a tab understood."""
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter


_OPTIONS = ("label", "test_data", "freeze", "normalized")
_FRACTIONS = ("val_fraction", "test_fraction")


@dataclass(frozen=True)
class DataSource:
    """Everything that decides which samples a job sees.

    The attributes are the config keys of the same names, but for `task`, which says whether labels
    are classes or quantities. By default that follows from their values.
    If `shifted`, a table's columns and labels may be given an origin, as `Column` explains.
    `rules` are those of a table's columns, as `with_rules` takes them. With `assume_rules` they go
    over those that its values show, and outliers have no part in its units.
    `model_reads` names the columns that a model which takes the rows themselves is given.
    """

    data: str
    label: str | None = None
    test_data: str | None = None
    bounds: tuple[float, float] | None = None
    max_samples: int | None = None
    freeze: tuple[str, ...] = ()
    task: LearningTask | None = None
    normalized: bool = False
    seed: int = 0
    data_dir: str | None = None
    loader: LoaderConfig = field(default_factory=LoaderConfig)
    shifted: bool = False
    rules: dict[Any, Any] = field(default_factory=dict)
    assume_rules: bool = False
    model_reads: tuple[str, ...] | None = None

    @property
    def is_built_in(self) -> bool:
        return self.data in BUILT_IN

    @property
    def is_datamodule(self) -> bool:
        return is_spec(self.data)

    @property
    def format(self) -> str | None:
        """The name of the format of the user's file or folder. Other data has none."""
        if self.is_built_in or self.is_datamodule:
            return None
        path = Path(self.data).expanduser()
        if not path.exists() and not path.suffix and len(path.parts) <= 1:
            hint = "A file, a folder or file.py:name also serves."
            raise InputError(f"{unknown('data set', self.data, BUILT_IN)} {hint}")
        return FORMATS.of(path)

    @property
    def contents(self) -> Contents:
        """What is known of the data without reading it."""
        if name := self.format:
            return FORMATS.contents[name]
        return DATA_SET if self.is_built_in else DATAMODULE

    def check(self) -> None:
        """Refuse whatever can be found wrong without reading the data."""
        self.loader.check()
        contents = self.contents
        given = {key: getattr(self, key) for key in _OPTIONS} | {
            f"loader.{key}": value
            for key, value in vars(self.loader).items()
            if key not in _FRACTIONS
        }
        for option, value in given.items():
            if value and option.removeprefix("loader.") not in contents.options:
                raise InputError(f"--{option} has no meaning for {self.data}. Leave it out.")
        if self.task is not None:
            check_choice("task", self.task, ("classification", "regression"))
        if self.task == "regression" and (contents.only_classes or self.loader.classes):
            raise InputError(f"the labels of {self.data} are classes; use a classification loss.")
        if self.max_samples is not None:
            check_positive(max_samples=self.max_samples)
        if self.bounds is not None and not -math.inf <= self.bounds[0] < self.bounds[1]:
            raise InputError(f"bounds are {list(self.bounds)}; give [least, greatest].")
        if contents.is_table and self.label is None:
            raise InputError(f"say which column of {self.data} holds the label, with --label.")
        if self.is_datamodule and source_file(self.data) is None:
            raise InputError(f"cannot find the code of {self.data}, from {Path.cwd()}.")
        if self.test_data is not None:
            self._check_test_data(Path(self.test_data).expanduser())

    def files(self) -> list[Path]:
        """The user's files, folders or source, whose contents are part of a run's identity."""
        if self.is_built_in:
            return []
        if self.is_datamodule:
            return [path] if (path := source_file(self.data)) else []
        return [Path(name).expanduser() for name in (self.data, self.test_data) if name]

    def _check_test_data(self, path: Path) -> None:
        if FORMATS.of(path) != self.format:
            raise InputError(f"{path} is not of the same kind as {self.data}. Save both alike.")
        data, test = Path(self.data).expanduser().resolve(), path.resolve()
        is_copy = False
        with suppress(OSError):  # The reader says why it cannot be read.
            is_copy = filecmp.cmp(data, test, shallow=False)
        if is_copy or test.is_relative_to(data) or data.is_relative_to(test):
            raise InputError(
                "--test_data is the training data or overlaps it, which would flatter every "
                "figure. Keep them apart, or leave it out to have a share of the data held out."
            )
