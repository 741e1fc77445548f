import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdro.datamodules.formats.tables.cells import from_number, to_number, to_numbers

quick = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("cell", "with_point", "with_comma"),
    [
        ("1,234", 1234, 1.234),
        ("0,125", np.inf, 0.125),
        ("1.234,5", np.inf, 1234.5),
        ("1'234.5", 1234.5, np.inf),
        ("1\u202f234", 1234, 1234),
        ("−.5E1", -5, np.inf),
        ("1_000", np.inf, np.inf),
        ("1,2,3", np.inf, np.inf),
    ],
)
def test_numbers_under_each_decimal_mark(cell, with_point, with_comma):
    assert (to_number(cell, "."), to_number(cell, ",")) == (with_point, with_comma)


@quick
@given(st.text("0123.,-+e_", max_size=6), st.sampled_from(".,"))
def test_fast_reading_agrees_with_careful_reading(cell, decimal):
    np.testing.assert_equal(to_numbers(pd.Series([cell]), decimal)[0], to_number(cell, decimal))


@quick
@given(st.floats(width=32, allow_nan=False, allow_infinity=False), st.sampled_from(".,"))
def test_written_numbers_read_back_exactly(number, decimal):
    assert np.float32(to_number(from_number(number, decimal), decimal)) == np.float32(number)
