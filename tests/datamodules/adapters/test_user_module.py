import pytest
import torch

from flowdro.base.errors import InputError

SOURCE = """
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import ConcatDataset

def make(parts, shift=0.0):
    def dataset(start):
        return [
            {"scan": torch.full((1, 2, 2), index / 100 + shift), "sick": float(index % 2), "age": 1}
            for index in range(start, start + 20)
        ]
    starts = {"train": 0, "val": 20, "test": 40}
    return LightningDataModule.from_datasets(
        **{f"{part}_dataset": ConcatDataset([dataset(starts[part])]) for part in parts}
    )
"""


@pytest.fixture
def read_module(tmp_path, read):
    (tmp_path / "scans.py").write_text(SOURCE)

    def read_module(parts=("train", "val", "test"), shift=0.0, **keys):
        args = {"parts": parts, "shift": shift}
        return read(
            f"{tmp_path}/scans.py:make",
            args=args,
            input_key="scan",
            label="sick",
            drop=["age"],
            **keys,
        )

    return read_module


def indices(samples):
    return set((samples.batch(torch.arange(len(samples)))[0][:, 0, 0, 0] * 100).round().tolist())


@pytest.mark.parametrize("is_streamed", [False, True])
def test_parts_labels_and_bounds_are_found(read_module, contents, little_memory, is_streamed):
    if is_streamed:
        little_memory()
    splits = read_module()
    x, y = contents(splits)
    torch.testing.assert_close((x[:, 0, 0, 0], y), (torch.arange(60) / 100, torch.arange(60) % 2))
    schema = splits.schema
    assert (schema.kind, schema.classes, schema.bounds) == ("image", ["0", "1"], (0, 1))


@pytest.mark.parametrize(
    ("parts", "test_range"),
    [
        (["train", "val"], (20, 40)),
        (["train", "test"], (40, 60)),
        (["train"], (0, 20)),
        (["test"], (40, 60)),
    ],
)
def test_missing_parts_are_held_out_and_reported(read_module, parts, test_range):
    splits = read_module(parts)
    train, val, test = map(indices, (splits.train, splits.val, splits.test))
    assert len(train) + len(val) + len(test) == len(train | val | test) == 20 * len(parts)
    assert test <= set(range(*test_range))
    assert any("divided at random" in note for note in splits.notes)


def test_rounding_error_does_not_trip_the_range_check(read_module):
    assert read_module(shift=-3e-8, bounds=(0, 1)).schema.bounds == (0, 1)


def test_normalised_data_is_never_clamped_to_pixels(read_module):
    splits = read_module(shift=-0.4)
    assert splits.schema.bounds is None
    assert "--normalized true" in splits.notes[0]
    assert read_module(normalized=True).schema.bounds is None
    with pytest.raises(InputError, match="outside the bounds"):
        read_module(shift=-0.4, bounds=(0, 1))


def test_regression_keeps_float_labels(read_module):
    splits = read_module(task="regression", max_samples=5)
    assert (splits.schema.classes, splits.test.y.dtype, len(splits.test)) == (
        None,
        torch.float32,
        5,
    )


def test_spec_must_give_a_datamodule(read):
    with pytest.raises(InputError, match="Name a LightningDataModule"):
        read("argparse:Namespace")
