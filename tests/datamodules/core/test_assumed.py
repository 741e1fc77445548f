"""The rules and units that a table gets without a rules file."""

import numpy as np
import pandas as pd
import pytest

from flowdro.base.errors import InputError
from flowdro.datamodules.core.rules import describe_rules
from flowdro.datamodules.formats.tables.in_memory import table_of

RNG, N = np.random.default_rng(0), 400
TABLE = pd.DataFrame(
    {
        "score": RNG.normal(size=N).round(3),
        "pay": RNG.lognormal(size=N).round(2),
        "age": RNG.integers(18, 90, N),
        "change": RNG.integers(-5, 6, N),
        "owner": RNG.integers(0, 2, N),
        "income": RNG.choice(np.arange(10**5, 10**6), N, replace=False),
        "customer": 5000 + RNG.permutation(2 * N)[:N],
        "joined": 20240100 + 100 * RNG.integers(0, 12, N) + RNG.integers(1, 29, N),
        "seen": RNG.choice(["2024-01-31", "2024-02-29"], N),
        "city": RNG.choice(["Oslo", "York"], N),
        "one": 1,
    }
)
RULES = {
    "score": "any number",
    "pay": "at least 0",
    "age": "whole, at least 0",
    "change": "whole",
    "owner": "0 or 1",
    "income": "whole, at least 0",
    "customer": "stays: an identifier",
    "joined": "stays: a date",
    "seen": "stays: a date",
    "city": "stays: a category",
    "one": "stays: constant",
}


def described(frame, rules=None, **options):
    rows = table_of(frame, rules or {}, shifted=True, **options)
    return describe_rules(rows.columns).set_index("column")


def test_the_rules_follow_from_the_values_and_not_from_the_names():
    assert described(TABLE).rule.to_dict() == RULES
    names = ["index", "id", "row", "user_id", "date", "customer_number", *"abcde"]
    assert described(TABLE.set_axis(names, axis=1)).rule.tolist() == list(RULES.values())


def test_the_command_assumes_what_the_library_does(read, tmp_path):
    labelled = TABLE.assign(y=np.arange(N) % 2)
    labelled[:300].to_csv(tmp_path / "train.csv", index=False)
    labelled[300:].to_csv(tmp_path / "test.csv", index=False)
    files = {"test_data": tmp_path / "test.csv", "label": "y"}
    columns = read(tmp_path / "train.csv", **files, assume_rules=True).schema.columns
    found = describe_rules(columns).set_index("column")
    pd.testing.assert_frame_equal(found, described(TABLE[300:], train=TABLE[:300]))


def test_a_run_that_assumed_nothing_keeps_its_rules_and_units(read, tmp_path):
    TABLE.assign(y=np.arange(N) % 2).to_csv(tmp_path / "t.csv", index=False)
    splits = read(tmp_path / "t.csv", label="y")
    found = describe_rules(splits.schema.columns).set_index("column")
    assert set(found.rule["score":"joined"]) == {"any number"}
    assert found.unit["pay"] == pytest.approx(splits.train.x[:, 1].std(correction=0).item())


def test_a_rule_replaces_only_the_keys_that_it_names():
    rules = {"age": {"direction": "up"}, "pay": {"low": None}, "owner": "free", "customer": "free"}
    found = described(TABLE, rules | {"change": "fixed", "one": {"scale": 2}})
    assert found.rule["age"] == "whole, at least 0, only up"
    assert set(found.rule[["pay", "owner", "customer", "one"]]) == {"any number"}
    assert found.source[["score", "age", "change"]].tolist() == ["assumed", "partly given", "given"]
    assert found.unit["one"] == 2


def test_no_rule_is_assumed_that_a_test_row_breaks():
    test = TABLE[:30].assign(age=TABLE.age[:30] - 50.5)
    assert described(test, train=TABLE).rule["age"] == "any number"


def test_a_table_of_which_nothing_may_change_is_refused_with_the_reasons():
    with pytest.raises(InputError, match="joined stays: a date"):
        described(TABLE[["joined", "city"]])


@pytest.mark.parametrize("rows", [40, N])
def test_two_outliers_do_not_widen_a_unit(rows):
    clean = TABLE[:rows]
    mistyped = clean.assign(score=[500, -9999, *clean.score[2:]])
    found = described(mistyped).loc["score"]
    assert found.unit == pytest.approx(clean.score[2:].std(ddof=0))
    assert found.source.endswith("leaves out 2 outliers")


@pytest.mark.parametrize("law", ["normal", "exponential", "uniform", "laplace"])
def test_the_unit_of_an_ordinary_column_is_its_standard_deviation(law):
    frame = pd.DataFrame(getattr(np.random.default_rng(1), law)(size=(100, 50)))
    frame["rare"] = np.arange(100) == 7
    frame = frame.astype(float)
    np.testing.assert_allclose(described(frame).unit, frame.std(ddof=0))
