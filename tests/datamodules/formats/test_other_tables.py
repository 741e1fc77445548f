"""Each way of saving one table gives the samples of its plain CSV file."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

from flowdro import InputError
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.formats.tables.rows import TableRows
from flowdro.datamodules.rewrite import rewrite
from flowdro.datamodules.sources import open_data

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RNG.normal(size=40).round(3), "b": RNG.integers(1, 5, 40)})
TABLE = TABLE.assign(c=RNG.choice(["red", "green"], 40), y=RNG.choice(["no", "yes"], 40))
TABLE.loc[3, "a"] = np.nan
ARFF = """% a remark
@relation t
@attribute a numeric
@attribute b integer
@attribute c {red,green}
@attribute y {no,yes}
@data
"""


def workbook(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"about": ["nothing"], "by": ["nobody"]}).to_excel(writer, sheet_name="notes")
        TABLE.to_excel(writer, sheet_name="data", index=False, startrow=2, startcol=1)


WAYS = {
    "t.parquet": lambda path: TABLE.astype({"c": "category"}).to_parquet(path),
    "t.xlsx": workbook,
    "t.arff": lambda path: path.write_text(
        ARFF + TABLE.to_csv(index=False, header=False, na_rep="?")
    ),
    "aligned.txt": lambda path: path.write_text(TABLE.to_string(index=False)),
    "bare.data": lambda path: TABLE.to_csv(path, index=False, header=False),
    "bare-commas.csv": lambda path: TABLE.to_csv(
        path, index=False, header=False, sep=";", decimal=","
    ),
    "bare-aligned.data": lambda path: path.write_text(TABLE.to_string(index=False, header=False)),
}


@pytest.mark.parametrize("name", WAYS)
def test_the_same_samples_and_the_same_way_back(name):
    TABLE.to_csv("plain.csv", index=False)
    WAYS[name](Path(name))
    label = "4" if "bare" in name else "y"
    found, plain = open_data(DataSource(name, label)), open_data(DataSource("plain.csv", "y"))
    assert torch.equal(found.train.x, plain.train.x)
    assert torch.equal(found.train.y, plain.train.y)
    if name != "t.arff":
        out = Path(f"moved-{name}")
        rewrite(
            Path(name),
            out,
            found.schema,
            lambda x, y: x + torch.tensor([0, 0.5, 0]),
            needs_labels=True,
        )
        if not name.startswith("bare-aligned"):
            moved = open_data(DataSource(str(out), label)).train.x
            assert torch.equal(moved, plain.train.x + torch.tensor([0, 0.5, 0]))


def test_a_header_of_numbers_stays_one_and_an_unclear_row_is_refused():
    numbers = pd.DataFrame(RNG.integers(3, size=(30, 3)))
    numbers.to_csv("pandas.csv", index=False)
    assert [c.name for c in open_data(DataSource("pandas.csv", "2")).schema.columns] == ["0", "1"]
    numbers.set_axis([7, 3, 5], axis=1).to_csv("unclear.csv", index=False)
    with pytest.raises(InputError, match="a header of numbers or a row of data"):
        open_data(DataSource("unclear.csv", "3"))
    with pytest.raises(InputError, match="give the column's number"):
        open_data(DataSource("unclear.csv", "y"))


def test_two_sheets_that_fit_and_damaged_files_are_refused():
    with pd.ExcelWriter("two.xlsx") as writer:
        for name in ("2023", "2024"):
            TABLE.to_excel(writer, sheet_name=name)
    with pytest.raises(InputError, match="all have those columns"):
        open_data(DataSource("two.xlsx", "y"))
    for name in ("cut.parquet", "cut.xlsx", "cut.arff"):
        Path(name).write_text("PAR1")
        with pytest.raises(InputError, match=f"cannot read {name}"):
            open_data(DataSource(name, "y"))


def test_codes_that_are_mostly_numbers_are_identifiers():
    tickets = [f"{'AB ' * (row % 4 == 0)}{1000 + 7 * row}" for row in range(40)]
    TABLE.assign(ticket=tickets).to_csv("t.csv", index=False)
    assert "identifiers" in open_data(DataSource("t.csv", "y")).notes[0]


def columns_of(name):
    return {column.name: column for column in open_data(DataSource(name, "y")).schema.columns}


def every_row(name):
    schema = open_data(DataSource(name, "y")).schema
    rows = TableRows.read(Path(name), schema)
    return rows.given(np.arange(len(rows.frame)), rows.samples)


def test_rows_without_a_header_that_end_in_a_gap_are_no_titles():
    TABLE[["y", "b", "a"]][3:].to_csv("t.csv", index=False, header=False)
    splits = open_data(DataSource("t.csv", "1"))
    assert len(splits.train) + len(splits.val) + len(splits.test) == 37


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_category_called_total_in_the_last_row_is_data(name):
    table = pd.concat([pd.DataFrame({"loss": ["partial", "total"] * 20}), TABLE], axis=1)
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet")
    assert len(every_row(name)) == 40


def test_parquet_gives_its_own_types():
    table = TABLE.assign(b=TABLE.b.astype(str), c=TABLE.c.replace("red", "NA").astype("category"))
    table.assign(lists=[[1]] * 40).set_index("b", drop=False).to_parquet("t.parquet")
    pd.testing.assert_frame_equal(every_row("t.parquet").drop(columns="lists"), table)
    assert columns_of("t.parquet")["b"].categories == [*"1234"]


def test_a_workbook_keeps_its_types_around_a_blank_row_and_a_total():
    table = TABLE.assign(flag=TABLE.b > 2, code=["007", "7"] * 20, b=TABLE.b.astype(str))
    rows = [[*table.columns], *table.astype(object).where(table.notna(), None).to_numpy().tolist()]
    book = openpyxl.Workbook()
    for row in [*rows[:9], [], *rows[9:], ["Total", 99]]:
        book.active.append(row)
    book.save("t.xlsx")
    pd.testing.assert_frame_equal(every_row("t.xlsx"), table.assign(b=TABLE.b), check_dtype=False)
    assert every_row("t.xlsx").flag.dtype == bool
    assert [name for name, column in columns_of("t.xlsx").items() if not column.frozen] == [*"ab"]
    assert "stores as text" in " ".join(open_data(DataSource("t.xlsx", "y")).notes)


@pytest.mark.parametrize(
    ("cell", "message"), [("XFD20000", "50,000,000 cells"), ("H900", "line 900 has a cell")]
)
def test_a_stray_cell_of_a_workbook_is_named(cell, message):
    TABLE.to_excel("t.xlsx", index=False)
    book = openpyxl.load_workbook("t.xlsx")
    book.active[cell] = "x"
    book.save("t.xlsx")
    with pytest.raises(InputError, match=message):
        open_data(DataSource("t.xlsx", "y"))


def test_arff_as_weka_writes_it():
    header = """@RELATION\t"a b"
@ATTRIBUTE\t"net pay"\tINTEGER
@attribute season { été , 'late autumn', 3 }
@attribute sold date "yyyy-MM-dd HH:mm"
@attribute remark string
@attribute y {0,1}
@data
"""
    rows = """1.5,été,"2024-01-31 10:00",fine,0
2,'late autumn',?,'it\\'s, so',1
{0 7, 1 3, 2 "2024-02-01 09:00", 3 x}
"""
    Path("t.arff").write_text(header + rows * 4, encoding="utf-8")
    found = every_row("t.arff")[:3].astype(object)
    assert found.where(found.notna(), None).to_dict("list") == {
        "net pay": [1.5, 2, 7],
        "season": ["été", "late autumn", "3"],
        "sold": ["2024-01-31 10:00", None, "2024-02-01 09:00"],
        "remark": ["fine", "it's, so", "x"],
        "y": ["0", "1", "0"],
    }
