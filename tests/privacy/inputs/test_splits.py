import pytest
import torch

from flowdro.base.errors import InputError
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.core.partition import divide
from flowdro.privacy.inputs.schema import read_schema
from flowdro.privacy.inputs.splits import read_by_schema

CLASSES = "classes: [no, yes]\n"


def read(data, schema, **keys):
    return read_by_schema(DataSource(str(data), label="ill", **keys), read_schema(schema))[0]


def test_the_schema_alone_turns_cells_into_features(patients, tmp_path):
    rows = "ill;Smoker;age\nyes;YES;27,5\nno;no;200\n;no;30\nno;seldom;\n"
    (tmp_path / "test.csv").write_text(rows)
    test_data = str(tmp_path / "test.csv")
    splits = read(patients / "patients.csv", patients / "schema.yaml", test_data=test_data)
    assert splits.test.x.tolist() == [[-0.75, 1, 0], [1, 0, 1], [0, 0, 0]]
    assert splits.test.y.tolist() == [1, 0, 0]
    for said in ("1 rows", "1 of 'age' missing", "1 of 'age' clamped", "1 of 'smoker' in no"):
        assert said in " ".join(splits.notes)


def test_replacing_one_row_changes_one_training_record(patients, tmp_path):
    header, *rows = (patients / "patients.csv").read_text().splitlines()
    trains, in_training = [], divide(torch.zeros(len(rows)), [0.15, 0.2], seed=0)[0][0]
    for row in ("20,no,yes", ",unheard of,perhaps"):
        rows[in_training] = row
        (tmp_path / "data.csv").write_text("\n".join([header, *rows]))
        train = read(tmp_path / "data.csv", patients / "schema.yaml").train
        trains.append(torch.column_stack([train.x, train.y]))
    assert (trains[0] != trains[1]).any(dim=1).sum() == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs the keys"),
        ("columns: {age: {low: 0, high: 1}}", "under `classes`"),
        (CLASSES + "colums: {}", "Did you mean 'columns'"),
        (CLASSES + "format: 3", "reads format 2"),
        (CLASSES + "columns: {age: {low: 9, high: 1}}", "low below high"),
        (CLASSES + "columns: {age: [20, 80]}", "'age' are in no category"),
        (CLASSES + "columns: {smoker: [no, No]}", "appears twice"),
        (CLASSES + "columns: {smoker: [no], smoker: [yes]}", "appears twice"),
        (CLASSES + "columns: {smoker: {low: 0, high: 1}}", "'smoker' are not a number"),
        (CLASSES + "columns: {aeg: {low: 0, high: 1}}", "no header with 'aeg'"),
        (CLASSES + "columns: {ill: [no, yes]}", "lists the label"),
        ("classes: [a, b]\ncolumns: {smoker: [no, yes]}", "none of the classes"),
    ],
)
def test_a_schema_that_does_not_fit_is_refused(patients, tmp_path, text, message):
    (tmp_path / "schema.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read(patients / "patients.csv", tmp_path / "schema.yaml")
