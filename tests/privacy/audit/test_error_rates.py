import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowdro.privacy.audit.leakage import error_rates


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), max_size=30))
def test_the_errors_are_those_of_equations_15_to_17(pairs):
    guess, y = torch.tensor([*pairs, (1, 0), (2, 2)]).T
    alphas = [(guess[y != k] == k).double().mean() for k in y.unique()]
    betas = [(guess[y == k] != k).double().mean() for k in y.unique()]
    rates = error_rates(guess, y)
    assert rates["type1"] == pytest.approx(sum(alphas) / len(alphas))
    assert rates["type2"] == pytest.approx(sum(betas) / len(betas))
    assert rates["accuracy"] == pytest.approx((guess == y).double().mean())


def test_with_ten_even_classes_type_one_is_a_ninth_of_type_two():
    y = torch.arange(1000) % 10
    rates = error_rates(torch.cat([y[:700], (y[700:] + 1) % 10]), y)
    assert (rates["type1"], rates["type2"]) == pytest.approx((0.3 / 9, 0.3))
    binomial = math.sqrt(0.3 * 0.7 / 999)
    errors = [rates[f"{name}_se"] for name in ("type1", "type2", "accuracy")]
    assert errors == pytest.approx([binomial / 9, binomial, binomial])
