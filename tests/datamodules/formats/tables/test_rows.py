"""Moved rows keep their own types, and the files that hold them give those back."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.formats.tables.in_memory import table_of
from flowdro.datamodules.formats.tables.moved_rows import write_moved_rows
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.datamodules.sources import open_data

EVERY = np.arange(4)
TYPED = pd.DataFrame(
    {
        "float": [0.1, np.nan, 1e-3, 7.25],
        "single": np.array([0.1, 2, 3, 4], np.float32),
        "byte": np.array([1, 2, 3, 250], np.uint8),
        "nullable": pd.array([1, None, 3, 9], "Int32"),
        "huge": 2**60 + np.array([1, 3000, 5001, 9001]),
        " text": ["NA", " a", None, "a"],
        "level": pd.Categorical(["2", "1", "2", "1"], ["2", "1", "0"], ordered=True),
        "flag": [True, False, True, True],
        "when": pd.date_range("2024-01-01", periods=4, tz="UTC"),
        "list": [[1], [2], [], [3]],
    },
    index=[7, 5, 3, 1],
)


def test_rows_that_have_not_moved_are_the_users_own():
    rows = table_of(TYPED, {}, shifted=True)
    expected = TYPED.reset_index(drop=True)
    pd.testing.assert_frame_equal(rows.given(EVERY, rows.samples), expected, check_exact=True)
    part = rows.take([3, 0])
    assert part.lines == [3, 0]
    assert part.given(np.arange(2), part.samples).equals(
        expected.take([3, 0]).reset_index(drop=True)
    )


def test_moved_cells_keep_their_types_and_their_gaps():
    rows = table_of(TYPED, {}, shifted=True)
    step = torch.tensor([float(not column.frozen) for column in rows.columns])
    found = rows.given(EVERY, rows.samples + step * torch.tensor([1, 1, 1, 1, 1024, 0, 0, 0, 0]))
    assert found.dtypes.equals(TYPED.dtypes)
    assert found.isna().equals(TYPED.isna().reset_index(drop=True))
    assert (found.huge - TYPED.huge.to_numpy()).tolist() == [1024] * 4
    assert found.byte.tolist() == [2, 3, 4, 251]
    assert rows.given(EVERY, rows.samples + 10 * step).byte.tolist() == [11, 12, 13, 260]


def test_a_move_to_zero_is_exact():
    rows = table_of(pd.DataFrame({"a": [0.1, -0.3]}), {}, shifted=True)
    assert rows.given(np.arange(2), torch.zeros(2, 1)).a.tolist() == [0, 0]


def test_decimals_are_numbers():
    rows = table_of(pd.DataFrame({"a": [Decimal("1.5"), None, Decimal("2")]}), {}, shifted=True)
    assert rows.columns[0].std == 0.25


@pytest.mark.parametrize("name", [" text", "level", "flag", "when"])
def test_a_category_may_become_one_that_only_the_training_rows_show(name):
    train = TYPED[["float", name]]
    rows = table_of(train[:1], {name: {"cost": 1}}, shifted=True, train=train)
    (moved := rows.samples.clone())[0, 1] = table_of(train, {}, shifted=True).samples[1, 1]
    found = rows.given(np.arange(1), moved)[name]
    assert (found[0], found.dtype) == (train[name].iloc[1], train[name].dtype)


def test_a_category_changes_to_the_spelling_of_the_training_file(read, table):
    train = table("a,c,y\n" + "".join(f"{n}.5, {'xz'[n % 2]},{n % 2}\n" for n in range(9)))
    test = table("y,c,a\n0, x,1.5\n", "test.csv")
    schema = read(train, label="y", test_data=test, rules={"c": {"cost": 1}}).schema
    found = TableRows.read(test, schema).given(np.arange(1), torch.tensor([[1.5, 1]]))
    assert list(found.to_dict("list").items()) == [("a", [1.5]), ("c", [" z"]), ("y", [0])]


@pytest.mark.parametrize(
    ("cells", "has_twin"),
    [
        (["a", " b", None, 'c,"\r'], False),
        ([True, False, True, True], False),
        (["+ve", "=1+1", "a", "b"], True),
        (["NA", "EU", "EU", "AS"], True),
        (["007", "7", "1", "2"], True),
        (pd.Categorical([*"abab"]), True),
        (np.array([0.1, 2, 3, 4], np.float32), True),
    ],
)
def test_one_of_the_files_of_moved_rows_is_what_the_model_got(tmp_path, cells, has_twin):
    rows = table_of(pd.DataFrame({"a": [0.1, -2, 1 / 3, 9], "c": cells}), {}, shifted=True)
    moved, path = rows.samples + torch.tensor([0.3, 0]), tmp_path / "worst_rows.csv"
    sentence = write_moved_rows(path, rows.take([2, 0, 3, 1]), moved[[2, 0, 3, 1]])
    assert (sentence is not None) == has_twin == path.with_suffix(".parquet").exists()
    found = pd.read_parquet(path.with_suffix(".parquet")) if has_twin else pd.read_csv(path)
    pd.testing.assert_frame_equal(found, rows.given(EVERY, moved), rtol=1e-12)
    assert not any(str(cell).startswith(("=", "+")) for cell in pd.read_csv(path).c)


WORDS = ["a", " b", "c ", "NA", "None", "", 'd"e', "f,g", "h;i", "j\nk", "Köln", "=1", "TRUE"]
CELLS = [
    st.integers(-(2**40), 2**40),
    st.integers(-99, 99) | st.none(),
    st.floats(-1e9, 1e9).map(lambda number: round(number, 4)),
    st.booleans(),
    st.sampled_from(WORDS),
]


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
    columns = [draw(st.lists(kind, min_size=8, max_size=8)) for kind in kinds]
    cells = {f"c {at}": column for at, column in enumerate(columns)}
    frame = pd.DataFrame(cells | {"x": np.arange(8) / 4, "y": ["no", "yes"] * 4})
    return frame[draw(st.permutations(frame.columns.tolist()))]


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(tables(), st.sampled_from(",;\t"), st.sampled_from(["utf-8-sig", "cp1252", "utf-16"]))
def test_a_model_without_categories_gets_what_pandas_reads(tmp_path_factory, frame, sep, encoding):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    frame.to_csv(path, index=False, sep=sep, encoding=encoding)
    rows = TableRows.read(path, open_data(DataSource(str(path), "y")).schema)
    expected = pd.read_csv(path, sep=sep, encoding=encoding)
    pd.testing.assert_frame_equal(rows.given(np.arange(8), rows.samples), expected, rtol=1e-12)
