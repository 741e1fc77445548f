"""The sizes beyond which data is refused. Each lies well above real use."""

import math
from collections.abc import Sequence

from flowdro.base.errors import InputError

MAX_SAMPLES = 100_000_000
MAX_SAMPLE_VALUES = 1 << 24
MAX_CLASSES = 25_000
MAX_CATEGORIES = 25_000
MAX_COLUMNS = 20_000
MAX_TEXT_BYTES = 1 << 30
MAX_TEXT_CELLS = 200_000_000
MAX_WORKBOOK_BYTES = 1 << 29
MAX_SHEET_ROWS = 1 << 20
MAX_SHEET_CELLS = 50_000_000


def check_size(what: str, shape: Sequence[int]) -> None:
    """Refuse data of shape (samples, ...) that is empty or beyond the limits."""
    values = math.prod(shape[1:])
    if shape[0] <= 0 or values <= 0:
        raise InputError(f"{what} is empty. Give data with at least one sample.")
    if shape[0] > MAX_SAMPLES:
        raise InputError(f"{what} has over {MAX_SAMPLES:,} samples. Give a random part of it.")
    if values > MAX_SAMPLE_VALUES:
        raise InputError(
            f"a sample of {what} has {values:,} values, and the limit is {MAX_SAMPLE_VALUES:,}. "
            "Scale the samples down; for a folder of images, set --loader.image_size."
        )
