import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdro.base.errors import InputError
from flowdro.base.rounding import rounded_up
from flowdro.privacy.pareto.axes import corners, parse_axis
from flowdro.privacy.pareto.space import Categorical, Integer, Real


def test_axes_are_read_as_people_write_them():
    assert parse_axis("clip", {"low": "1e-3", "high": 1, "log": True}) == Real(1e-3, 1, log=True)
    assert parse_axis("lot_size", {"low": 8, "high": 64}) == Integer(8, 64)
    assert parse_axis("clip", ["1e-1", 2]) == Categorical([0.1, 2])
    assert parse_axis("custom.activation", "relu") == Categorical(["relu"])


def test_the_corners_hold_every_end_and_every_choice():
    found = list(corners({"a": Integer(1.0, 9.0), "b": Categorical(["x", "y", "z"])}))
    assert [(s["a"], s["b"]) for s in found] == [(1, "x"), (9, "y"), (1, "z")]


@given(st.floats(1e-6, 1e9))
def test_a_rounded_bound_is_still_a_bound_and_a_close_one(bound):
    assert bound <= float(rounded_up(bound).replace(",", "")) <= 1.001 * bound


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"low": 2, "high": 1}, "reversed"),
        ({"low": 1, "high": 1}, "empty"),
        ({"low": 0, "high": 1, "log": True}, "cannot reach 0"),
        ({"low": 0, "high": math.inf}, "finite"),
        ({"low": "a", "high": 1}, "finite"),
        ({"low": 0.5, "high": 3, "integer": True}, "whole"),
        ({"min": 0, "max": 1}, "Give low and high"),
        ({"low": 1, "high": 2, "log": "no"}, "true or false"),
        ({"low": 0, "high": 2}, "0 is no number above 0"),
        ("1-4", "no number above 0"),
        ([], "one or more"),
        ([1, 1], "each once"),
    ],
)
def test_a_bad_axis_is_named(written, message):
    with pytest.raises(InputError, match=f"space.clip: .*{message}"):
        parse_axis("clip", written)
