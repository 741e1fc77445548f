import gzip

import pytest
import torch

from flowdro.base.errors import InputError
from flowdro.datamodules.rewrite import release, rewrite

TRAINING = "id,age,pay,city,y\n" + "".join(
    f"{n},{20 + n * n},{n * 1.5},{['Köln', '=A1'][n % 2]},{'ab'[n % 2]}\n" for n in range(12)
)


def older(x, y):
    return x + torch.tensor([0.5, 0.0, 0.0])


@pytest.fixture
def rewritten(read, table, tmp_path):
    schema = read(table(TRAINING), label="y").schema

    def rewritten(content, move=older, out="out.csv", needs_labels=False):
        source = table(content, "new.csv")
        done = rewrite(source, tmp_path / out, schema, move, needs_labels=needs_labels)
        return (tmp_path / out).read_bytes(), done

    return rewritten


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_only_moved_cells_change(rewritten, encoding):
    text = 'Title\r\n\r\nCity;Pay;note;Age\r\nKöln;-1.234,50;"a;b";{}\r\nKöln;007;;NA\r\nEnd\r\n'
    content, done = rewritten(text.format(30).encode(encoding))
    assert content == text.format("30,5").encode(encoding)
    assert done.count == 2
    assert "stay missing: 1 in 'age'" in done.notes[0]


def test_digits_beyond_float32_survive_a_move(rewritten):
    content, _ = rewritten(
        "age,pay,city\n1700000000123,1,Köln\n", lambda x, _: x + 2**20 * torch.eye(3)[0]
    )
    assert content.decode() == f"age,pay,city\n{1700000000123 + 2**20},1,Köln\n"


def test_a_new_column_in_other_units_is_named(rewritten):
    _, written = rewritten("age,pay,city\n50,9000,Köln\n", lambda x, _: x)
    assert written.notes[0].endswith("check the units of: 'pay'.")


def test_shifted_columns_are_written_in_their_own_units(read, table, tmp_path):
    source = table("time,y\n" + "".join(f"{10**12 + n}.5,{n % 2}\n" for n in range(12)))
    schema, out = read(source, label="y", shifted=True).schema, tmp_path / "out.csv"
    rewrite(source, out, schema, lambda x, _: x + 0.25, needs_labels=False)
    assert out.read_text().split()[1] == "1000000000000.75,0"
    release(source, out, schema, lambda x, _: x + 0.25, torch.arange, needs_labels=False)
    assert out.read_text().split()[:2] == ["time", "1000000000000.75"]


def test_labels_reach_the_flow_and_categories_never_move(rewritten):
    text = "age,pay,city,y\n1,1,Köln, B\n1,1,Köln,a\n"
    content, _ = rewritten(text, lambda x, y: x + y[:, None], "out.csv.gz", needs_labels=True)
    assert gzip.decompress(content).decode() == "age,pay,city,y\n2,2,Köln, B\n1,1,Köln,a\n"


def test_formulas_are_written_as_text_and_read_back(rewritten):
    content, done = rewritten("age,pay,city,@note\n-3,1,=A1,+cmd\n")
    assert content == b"age,pay,city,'@note\n-2.5,1,'=A1,'+cmd\n"
    assert "spreadsheet" in done.notes[0]
    assert rewritten(content)[0] == content.replace(b"-2.5", b"-2")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("age,pay,city\n1,1,Köln\n", "Add the column 'y'"),
        ("age,pay,city,y\n1,1,Köln,a\n1,1,Köln,\n", "Fill in .*line 3"),
        ("age,city,y\n1,Köln,a\n", "unknown column 'pay'"),
        ("age,pay,city,y\n1,1,Koln,a\n", "line 2, column 'city'.*Did you mean 'Köln'"),
        ("age,pay,city,y\n", "is empty"),
    ],
)
def test_refusal_leaves_no_file(rewritten, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        rewritten(content, needs_labels=True)
    assert {path.name for path in tmp_path.iterdir()} == {"table.csv", "new.csv"}
