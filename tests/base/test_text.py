import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdro.base.text import as_text, from_text, tidied


@pytest.mark.parametrize("cell", ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", "\r=1", " =A1"])
def test_formulas_become_text(cell):
    assert as_text(cell) == "'" + cell
    assert from_text(as_text(cell)) == cell


@pytest.mark.parametrize("cell", ["", "a=b", "-1", "+2,5", "-1.5e-07", "-1,234.5", "-", "'tis"])
def test_numbers_and_plain_text_stay(cell):
    assert as_text(cell) == from_text(cell) == cell


@given(st.text("=+-@'1a. \t"))
def test_text_is_escaped_only_once(cell):
    assert as_text(as_text(cell)) == as_text(cell)


def test_text_that_looks_alike_is_alike():
    assert tidied(" Sa\u0303o\u00a0 Paulo ") == "São Paulo"
    assert tidied("\u200ey\u00ades\0") == "yes"
