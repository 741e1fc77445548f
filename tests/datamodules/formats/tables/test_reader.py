import csv
import gzip
import io

import pytest
import torch

from flowdro.base.errors import InputError

HEADER = ["größe", "income", "city", "outcome"]
CITIES = ["São Paulo", "York, €"]
ROWS = [
    [f"{n * 7 % 30 / 4 - 2}", f"{1000.5 + 311 * n}", CITIES[n % 3 % 2], ["no", "yes"][n % 2]]
    for n in range(30)
]


def written(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def changed(column, change, rows=ROWS):
    """The rows, with `change(cell, row number)` in one column."""
    return [
        [*row[:column], change(row[column], n), *row[column + 1 :]] for n, row in enumerate(rows)
    ]


def with_column(name, make):
    return written([[make(n), *row] for n, row in enumerate(ROWS)], [name, *HEADER])


CLEAN = written()
SPELLINGS = {
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "decimal commas": written(delimiter=";").replace(".", ","),
    "quoted decimal commas": written(quoting=csv.QUOTE_ALL).replace(".", ","),
    "thousands": written(changed(1, lambda cell, _: f"{float(cell):,}")),
    "bom and crlf": "\ufeff" + written(lineterminator="\r\n"),
    "cr": written(lineterminator="\r"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Survey of 2024, by outcome\noutcome,,,\n\n" + CLEAN,
    "separator line": "sep=;\n" + written(delimiter=";"),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n,,,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "footnote": CLEAN + "Source: a survey\n",
    "total": CLEAN + "Total,99,,30\n",
    "units row": written([["m", "$", "", ""], *ROWS]),
    "two files joined": written(ROWS[:9]) + written(ROWS[9:]),
    "label's name": written(header=[*HEADER[:3], " OUTCOME "]),
    "label's values": written(changed(3, lambda cell, n: cell if n % 5 else f" {cell.upper()} ")),
    "invisible differences": CLEAN.replace("São P", "Sa\u0303o\u00a0P", 3),
    "unseen marks": CLEAN.replace("Paulo", "Paulo\0", 2).replace("yes", "\u200byes", 3),
    "terminal colours": CLEAN.replace("no\n", "\x1b[32mno\x1b[0m\n", 2),
    "pandas index": with_column("", str),
    "identifier": with_column("customerID", lambda n: n * 37 % 101),
    "row number": with_column("nr", lambda n: n + 1),
    "names": with_column("name", lambda n: f"person {n}"),
    "empty column": with_column("remarks", lambda _: ""),
}


@pytest.fixture
def read_table(read, table):
    return lambda content, **keys: read(table(content), **{"label": "outcome", **keys})


def test_features_are_in_file_order_and_raw_units(read_table, contents):
    splits = read_table(CLEAN)
    x, y = contents(splits)
    found = sorted([*row, label] for row, label in zip(x.tolist(), y.tolist(), strict=True))
    assert found == sorted([float(a), float(b), CITIES.index(c), d == "yes"] for a, b, c, d in ROWS)
    described = [
        (column.name, column.categories, column.frozen) for column in splits.schema.columns
    ]
    assert described == [("größe", None, False), ("income", None, False), ("city", CITIES, True)]
    assert splits.schema.classes == ["no", "yes"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(read_table, contents, spelling):
    clean = read_table(CLEAN)
    other = read_table(SPELLINGS[spelling])
    torch.testing.assert_close(contents(other), contents(clean), rtol=0, atol=0)
    assert other.schema.classes == clean.schema.classes
    for found, expected in zip(other.schema.columns, clean.schema.columns, strict=True):
        assert (found.name, found.categories) == (expected.name, expected.categories)
        assert (found.mean, found.std) == pytest.approx((expected.mean, expected.std))


@pytest.mark.parametrize(
    ("spelling", "note"),
    [
        ("identifier", "'customerID'"),
        ("empty column", "'remarks'"),
        ("total", "no data and are skipped: 32"),
        ("units row", "no label and are skipped: 2"),
        ("label's values", "'yes', 'YES' are one class"),
    ],
)
def test_what_is_left_out_is_reported(read_table, spelling, note):
    assert note in " ".join(read_table(SPELLINGS[spelling]).notes)


def test_statistics_and_imputation_come_from_training_rows_alone(read_table, table):
    test = written(
        [["1e6", mark, "Oslo", "no"] for mark in ("?", "NA", "")] + [["0", "5", "?", "no"]]
    )
    splits = read_table(CLEAN, test_data=table(test, "test.csv"))
    size, income, city = splits.schema.columns
    assert size.mean == pytest.approx(splits.train.x[:, 0].mean().item())
    assert size.std == pytest.approx(splits.train.x[:, 0].std(correction=0).item())
    assert splits.test.x[:, 1].tolist() == pytest.approx([income.mean] * 3 + [5])
    assert city.categories == [*CITIES, "Oslo", ""]
    assert "training mean: 3 in 'income'" in " ".join(splits.notes)


def test_test_data_may_have_another_dialect_and_column_order(read_table, table):
    test = written([row[::-1] for row in ROWS], HEADER[::-1], delimiter=";").replace(".", ",")
    splits = read_table(CLEAN, test_data=table(test, "test.csv"))
    assert splits.test.x[:2].tolist() == [[-2, 1000.5, 0], [-0.25, 1311.5, 1]]


def test_test_data_changes_no_category_code(read_table, table):
    test = written([["0", "5", city, "no"] for city in ("YORK, €", "Aachen", "são paulo")])
    splits = read_table(CLEAN, test_data=table(test, "test.csv"))
    assert splits.test.x[:, 2].tolist() == [1, 2, 0]
    assert splits.train.x.equal(read_table(CLEAN, test_data=table(CLEAN + "\n", "b.csv")).train.x)
    assert "that the training data lacks in: 'city'" in " ".join(splits.notes)


def test_categories_that_differ_in_case_stay_apart_and_are_reported(read_table):
    splits = read_table(with_column("grade", lambda n: "aA"[n % 2]))
    assert splits.schema.columns[0].categories == ["A", "a"]
    assert splits.train.x[:, 0].long().equal(1 - splits.train.y)
    assert "letter case are kept apart in: 'grade'" in " ".join(splits.notes)


def test_dates_never_move(read_table):
    months = read_table(with_column("sold", lambda n: f"10.0{n % 3 + 1}.2024")).schema.columns[0]
    assert (months.frozen, len(months.categories)) == (True, 3)
    days = read_table(with_column("sold", lambda n: f"2024-01-{n + 1:02}"))
    assert "left out (see --loader.keep): 'sold'" in days.notes[0]


def test_options_decide_the_role_of_columns(read_table):
    def roles(content, **keys):
        return {
            c.name: (c.frozen, c.categories) for c in read_table(content, **keys).schema.columns
        }

    assert roles(CLEAN, freeze=("Income",), drop=["city"]) == {
        "größe": (False, None),
        "income": (True, None),
    }
    assert roles(SPELLINGS["row number"], keep=["nr"])["nr"] == (False, None)
    assert roles(with_column("c", lambda _: 0.1))["c"] == (True, None)
    zones = with_column("zone", lambda n: [10, 9][n % 2])
    assert roles(zones, categorical=["zone"])["zone"] == (True, ["9", "10"])


def test_regression_labels_keep_their_units(read_table, contents):
    splits = read_table(SPELLINGS["decimal commas"], label="income")
    assert splits.schema.classes is None
    assert sorted(contents(splits)[1].tolist()) == [float(row[1]) for row in ROWS]


@pytest.mark.parametrize(
    ("names", "keys", "classes"),
    [
        (["0.0", "1", "1.0"], {}, ["0", "1"]),
        (["+1", "-1"], {}, ["-1", "1"]),
        (["None", "mild"], {}, ["mild", "None"]),
        (["NA", "EU"], {"classes": ["NA", "EU"]}, ["NA", "EU"]),
    ],
)
def test_classes_lose_no_row(read_table, contents, names, keys, classes):
    splits = read_table(written(changed(3, lambda _, n: names[n % len(names)])), **keys)
    assert (splits.schema.classes, len(contents(splits)[1])) == (classes, 30)


def test_unclear_decimal_mark_needs_the_option(read_table, contents):
    content = "a;outcome\n" + "".join(f"1,{n + 100};{n % 2}\n" for n in range(9))
    with pytest.raises(InputError, match=r"'1,100' \(line 2, column 'a'\).*--loader.decimal"):
        read_table(content)
    assert contents(read_table(content, decimal=","))[0].min() == pytest.approx(1.1)
    assert contents(read_table(content, decimal="."))[0].min() == 1100


def one_cell(text):
    return written(changed(1, lambda cell, n: text if n == 3 else cell))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (one_cell("#DIV/0!"), {}, "line 5, column 'income': '#DIV/0!'"),
        (one_cell("inf"), {}, "line 5, column 'income'"),
        (one_cell("４９０７"), {}, "line 5, column 'income'"),
        (one_cell("(287.94)"), {}, "line 5, column 'income'"),
        (one_cell("1e39"), {}, "line 5, column 'income'"),
        (one_cell("about 5"), {"label": "income"}, "line 5, column 'income'"),
        (
            one_cell("2,5"),
            {},
            "line 5, column 'income': '2,5' is not a finite number with the decimal",
        ),
        (written(changed(1, lambda cell, _: f"${cell}")), {}, "without units"),
        (written(changed(1, lambda cell, _: f"${cell}")), {"label": "income"}, "without units"),
        (written(changed(1, lambda cell, _: f"{cell}-")), {}, "without units"),
        (written(changed(1, lambda cell, _: f"{cell} kg")), {}, "without units"),
        (CLEAN + "1,2\n", {}, "line 32 has 2 cells, but the header has 4"),
        (CLEAN + "1,2,a,no,5\n", {}, "line 32 has 5 cells"),
        (CLEAN + '1,2,a,"no\n', {}, "a quote that is not closed"),
        (with_column("income", lambda n: n % 4), {}, "2 columns named 'income'"),
        (CLEAN, {"label": "outcom"}, "Did you mean 'outcome'"),
        (CLEAN, {"freeze": ("incom",)}, "Did you mean 'income'"),
        (CLEAN, {"freeze": ("größe", "income")}, "no numeric column that may move"),
        (CLEAN, {"classes": ["no", "maybe"]}, "line 3, column 'outcome': unknown class 'yes'"),
        (CLEAN, {"task": "regression"}, "regression needs numbers"),
        (CLEAN, {"bounds": (0, 1)}, "outside the bounds"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "--loader.encoding"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "Give an intact table"),
        (written([]), {}, "no row"),
        ("", {}, "Give a table with a header"),
        ("outcome," * 20_001 + "a", {}, "over 20,000 columns"),
        ("a" * 5_000_000, {}, "no row of two cells"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_bad_tables_are_named(read_table, content, keys, message):
    with pytest.raises(InputError, match=message):
        read_table(content, **keys)


def test_lone_quotes_that_swallow_rows_are_named(read_table):
    def notes(cells):
        lines = [f"{n * 7 % 11}.5,{cells.get(n, 'ok')},{n % 2}\n" for n in range(50)]
        return " ".join(read_table("a,note,outcome\n" + "".join(lines)).notes)

    assert "Lines 12 to 32 of" in notes({10: '"', 30: '"'})
    assert "20 rows are lost" in notes({10: '"', 30: '"'})
    assert "Lines 5 to 6 of" in notes({3: '"tall', 4: '5"'})
    assert "Lines" not in notes({10: '"two\nlines, really"', 30: '""""'})


def test_test_rows_that_are_training_rows_are_counted(read_table, table):
    assert "duplicates" not in " ".join(read_table(CLEAN).notes)
    relabelled = changed(3, lambda cell, _: "yes" if cell == "no" else "no")
    test = table(written(ROWS[:1] + relabelled[1:4]), "test.csv")
    notes = read_table(written(ROWS * 9), test_data=test).notes
    assert "25% of the test rows (1 of 4) are duplicates of training rows" in notes[-1]


def test_a_test_column_in_other_units_is_named(read_table, table):
    def notes(factor):
        test = table(written(changed(1, lambda cell, _: float(cell) * factor)), "test.csv")
        return [note for note in read_table(CLEAN, test_data=test).notes if "units" in note]

    assert notes(1.5) == []
    assert notes(1000)[0].endswith("check the units of: 'income'.")


@pytest.mark.parametrize("twin", ["São Paulo.", "São Ｐａｕｌｏ"])
def test_categories_that_are_nearly_the_same_are_named(read_table, twin):
    notes = read_table(CLEAN.replace("São Paulo", twin, 1)).notes
    assert any(note.endswith("are kept apart in: 'city'.") for note in notes)


def test_real_adult(read_table, contents, real_data):
    header = (
        "age,work,weight,school,years,married,job,role,race,sex,gain,loss,hours,country,outcome\n"
    )
    splits = read_table(
        header.encode() + gzip.decompress((real_data / "adult/adult.data.gz").read_bytes())
    )
    x, y = contents(splits)
    moving = [column.name for column in splits.schema.columns if not column.frozen]
    assert (x.shape, y.sum(), splits.schema.classes) == ((32_561, 14), 7841, ["<=50K", ">50K"])
    assert moving == ["age", "weight", "years", "gain", "loss", "hours"]


def test_a_fault_far_down_a_long_file_is_named_by_its_line(read_table):
    rows = "".join(f"{n}.5,{n % 2}\n" for n in range(60_000))
    with pytest.raises(InputError, match="line 60002 has 1 cells"):
        read_table(f"a,outcome\n{rows}7\n")
    with pytest.raises(InputError, match="line 60002, saw 3"):
        read_table(f"a,outcome\n{rows}7,1,1\n")
