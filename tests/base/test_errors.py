import math

import pytest

from flowdro.base.checks import check_choice, check_non_negative, check_positive
from flowdro.base.errors import InputError, unknown


def test_unknown_name_points_to_the_nearest():
    assert "Did you mean 'mnist'?" in str(unknown("preset", "mnsit", ["digits", "mnist"]))


def test_unknown_name_without_a_neighbour_lists_the_first_options():
    message = str(unknown("key", "zzz", [f"a{number:02}" for number in range(30)]))
    assert message.endswith("a18, a19, ....")


@pytest.mark.parametrize("check", [check_positive, check_non_negative])
@pytest.mark.parametrize("value", [-1e-9, math.nan, math.inf])
def test_checks_name_the_setting_that_fails(check, value):
    with pytest.raises(InputError, match=f"radius is {value}"):
        check(steps=1, radius=value)


def test_zero_is_non_negative_but_not_positive():
    check_non_negative(radius=0)
    with pytest.raises(InputError, match="above 0"):
        check_positive(radius=0)


def test_choice_must_be_known():
    check_choice("solver", "rk4", ["rk4"])
    with pytest.raises(InputError, match="unknown solver 'rk5'"):
        check_choice("solver", "rk5", ["rk4"])
