import numpy as np
import pandas as pd
import pytest
import torch

from flowdro.base.errors import InputError
from flowdro.datamodules.core.options import LoaderConfig
from flowdro.privacy.inputs.records import Declared, open_records
from flowdro.privacy.inputs.schema import as_schema, declared_schema

SCHEMA = as_schema(
    {"classes": ["no", "yes"], "columns": {"pay": {"low": 0, "high": 4000}, "town": ["Köln", 7]}}
)
FRAME = pd.DataFrame(
    {
        "id": [12, 12, 5, 6],
        "note": ['two\n\nlines, "quoted"', "", "x", "y"],
        "Pay": [1000.5, None, 9999, 3000],
        "town": [" köln", "7", None, "Köln"],
        "y": ["YES", "no", "no", None],
    }
)
EXPECTED = [[-0.49975, 1, 0], [0, 0, 1], [1, 0, 0], [0.5, 1, 0]]


def opened(data, **loader):
    return open_records(data, Declared(SCHEMA, "y", "id", LoaderConfig(**loader)))


@pytest.mark.parametrize(
    ("name", "options", "loader"),
    [
        ("t.csv", {}, {}),
        ("t.csv.gz", {"encoding": "utf-8-sig", "lineterminator": "\r\n", "quoting": 1}, {}),
        ("t.csv", {"sep": ";", "decimal": ","}, {}),
        ("t.tsv", {"sep": "\t", "encoding": "utf-16"}, {"encoding": "utf-16"}),
        ("t.txt", {"sep": "~", "decimal": ","}, {"delimiter": "~", "decimal": ","}),
        ("t.parquet", {}, {}),
        ("t.xlsx", {"startrow": 2}, {}),
        (None, {}, {}),
    ],
)
def test_a_table_is_read_alike_however_it_was_saved(tmp_path, name, options, loader):
    if name is not None:
        save = {"t.parquet": FRAME.to_parquet, "t.xlsx": FRAME.to_excel}.get(name, FRAME.to_csv)
        save(tmp_path / name, index=False, **options)
    records = opened(FRAME if name is None else tmp_path / name, **loader)
    samples, usable = records.read()
    torch.testing.assert_close(samples.x, torch.tensor(EXPECTED))
    assert (samples.y[:3].tolist(), usable.tolist()) == ([1, 0, 0], [True, True, True, False])
    assert (records.count, records.units, records.people.tolist()) == (4, 3, [0, 0, 1, 2])


def test_classes_keep_the_type_in_which_they_were_declared(tmp_path):
    (tmp_path / "schema.yaml").write_text("classes: [0, 1]")
    for schema, expected in [
        (tmp_path / "schema.yaml", [0, 1]),
        ({"classes": np.arange(2)}, [0, 1]),
        ({"classes": ["0", "1"]}, ["0", "1"]),
        ({"classes": [False, True]}, [False, True]),
    ]:
        assert repr(declared_schema(schema, None).declared) == repr(expected)


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    rows = ["id,pay,town,y", '1,0,"Köln,no', "2,0,7,yes", '3,0,Köln",no']
    (tmp_path / "t.csv").write_text("\n".join(rows), encoding="utf-8")
    assert opened(tmp_path / "t.csv").read().usable.tolist() == [False, True, True]


def test_a_file_without_a_header_is_refused_and_not_quoted(tmp_path):
    (tmp_path / "t.csv").write_text("1,3000,Meier,yes\n")
    with pytest.raises(InputError, match="no header with 'pay'") as caught:
        opened(tmp_path / "t.csv")
    assert "Meier" not in str(caught.value)


@pytest.mark.parametrize(
    "y", [["yes", "no", "?"], [1, 0, 2], [1.0, 0.0, np.nan], [[0, 1], [1, 0], [0, 0]]]
)
def test_the_labels_of_an_array_are_names_indices_or_one_hot(y):
    declared = Declared(as_schema({"classes": ["no", "yes"]}), None, None, LoaderConfig())
    samples, usable = open_records((np.full((3, 2), 200, np.uint8), y), declared).read()
    assert (samples.y[:2].tolist(), usable.tolist()) == ([1, 0], [True, True, False])
    assert samples[0][0].tolist() == [200, 200]
