"""Tables in ARFF, the format of Weka and OpenML."""

import re
from pathlib import Path
from typing import Any

import arff
import pandas as pd

from flowdro.datamodules.formats.tables.base import FrameFormat
from flowdro.datamodules.formats.text import read_text

_KEYWORD = re.compile(r"(?im)^[ \t]*(@attribute|@relation)[ \t]+")
_TYPE = re.compile(r"""(?im)^(@attribute (?:"[^"\n]*"|'[^'\n]*'|\S+))[ \t]+(date|integer)\b.*""")


class Arff(FrameFormat):
    """Numeric, nominal, string and date attributes, in dense or sparse rows."""

    def load(self, path: Path) -> pd.DataFrame:
        text = "\n".join(re.split(r"\r\n?|\n", read_text(path).content))
        # liac-arff wants one space after a keyword, knows no dates, and cuts an integer's fraction.
        text = _TYPE.sub(_known_type, _KEYWORD.sub(r"\1 ", text))
        found = arff.loads(text)
        frame = pd.DataFrame(found["data"], columns=[name for name, _ in found["attributes"]])
        return frame.astype(
            {name: _dtype(kind) for name, kind in found["attributes"] if kind != "STRING"}
        )


def _known_type(match: re.Match[str]) -> str:
    return f"{match[1]} {'string' if match[2].lower() == 'date' else 'numeric'}"


def _dtype(kind: str | list[str]) -> Any:
    return pd.CategoricalDtype(kind) if isinstance(kind, list) else float
