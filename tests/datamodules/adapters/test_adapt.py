import random

import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import LightningDataModule
from PIL import Image
from torch.utils import data

from flowdro.base.errors import InputError
from flowdro.datamodules.adapters.adapt import MissingPart, as_samples

X, Y = torch.arange(20.0).view(10, 2), torch.arange(10)
PAIRS = list(zip(X, Y.tolist(), strict=True))


def everything(samples):
    return samples.batch(torch.arange(len(samples)))


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


class Augmented(data.Dataset):
    fetched = 0

    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        self.fetched += 1
        return torch.tensor([random.random(), np.random.rand(), torch.rand(())]), 0


FORMS = {
    "tensors": lambda: (X, Y),
    "arrays": lambda: [X.double().numpy(), Y.numpy().astype(np.uint8)[:, None]],
    "reversed array": lambda: (X.flip(0).numpy()[::-1], Y.tolist()),
    "dict": lambda: {"x": X, "y": Y},
    "tensor dataset": lambda: data.TensorDataset(X, Y),
    "list of pairs": lambda: PAIRS,
    "dicts": lambda: [{"pixel_values": x, "labels": y} for x, y in PAIRS],
    "stream": Stream,
    "generator": lambda: iter(PAIRS),
    "shuffling loader": lambda: data.DataLoader(PAIRS, 3, shuffle=True, drop_last=True),
    "stream loader": lambda: data.DataLoader(Stream(), 3, drop_last=True),
    "loader of batches": lambda: data.DataLoader([(X[:7], Y[:7]), (X[7:], Y[7:])], None),
    "shard": lambda: data.DataLoader(PAIRS, sampler=data.DistributedSampler(PAIRS, 2, 0)),
    "datamodule": lambda: LightningDataModule.from_datasets(data.TensorDataset(X, Y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(form):
    torch.testing.assert_close(everything(as_samples(FORMS[form]())), (X, Y))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (data.TensorDataset(X, Y % 2, Y), "has 3 parts"),
        ([{"x": x, "mask": x > 3, "y": y} for x, y in PAIRS], "has the part 'mask'"),
    ],
)
def test_no_part_of_a_batch_is_passed_over(given, message):
    with pytest.raises(InputError, match=message):
        as_samples(given)


def test_stream_larger_than_memory_is_read_from_disk(little_memory):
    little_memory()
    samples = as_samples(Stream())
    assert not hasattr(samples, "x")
    torch.testing.assert_close(samples.batch(Y.flip(0)), (X.flip(0), Y.flip(0)))


@pytest.mark.parametrize("wrap", [tuple, lambda pair: data.DataLoader(data.TensorDataset(*pair))])
def test_float32_tensors_are_not_copied(wrap):
    assert as_samples(wrap((X, Y))).x.data_ptr() == X.data_ptr()


def test_bytes_are_pixels_and_floating_labels_are_float32():
    x, y = everything(as_samples((np.full((1, 2), 255, np.uint8), np.array([0.5]))))
    torch.testing.assert_close((x, y), (torch.ones(1, 2), torch.tensor([0.5])))


@pytest.mark.parametrize(
    "loader",
    [
        data.DataLoader(PAIRS, sampler=data.SubsetRandomSampler([7, 2, 4])),
        data.DataLoader(PAIRS, batch_sampler=[[2, 7], [4]]),
        data.DataLoader(data.Subset(data.TensorDataset(X, Y), [2, 4, 7])),
    ],
)
def test_loaders_subset_is_honoured(loader):
    assert everything(as_samples(loader))[1].tolist() == [2, 4, 7]


def test_collate_fn_is_honoured():
    def collate(items):
        x, y = data.default_collate(items)
        return {"image": 2 * x, "target": y}

    loader = data.DataLoader(data.TensorDataset(X, Y), 4, collate_fn=collate)
    torch.testing.assert_close(everything(as_samples(loader)), (2 * X, Y))


def test_augmented_samples_are_lazy_and_depend_on_their_index_alone():
    samples = as_samples(dataset := Augmented())
    first, second = (samples.batch(torch.tensor(indices))[0] for indices in ([5, 9], [9, 1, 5]))
    assert first.equal(second[[2, 0]])
    assert (first[0] != first[1]).all()
    assert dataset.fetched == 6


def test_random_state_is_left_alone():
    generator = torch.Generator()

    def states():
        tensors = torch.get_rng_state(), generator.get_state()
        return random.getstate(), str(np.random.get_state()), [t.tolist() for t in tensors]

    before = states()
    few = data.Subset(Augmented(), range(5))
    everything(as_samples(data.DataLoader(few, shuffle=True, generator=generator)))
    everything(as_samples(data.DataLoader(PAIRS, shuffle=True)))
    assert states() == before


@pytest.fixture(params=[LightningDataModule, pytorch_lightning.LightningDataModule])
def module(request):
    class Module(request.param):
        train = val = None

        def setup(self, stage):
            self.train, self.val = data.random_split(PAIRS, [6, 4])

        def train_dataloader(self):
            return data.DataLoader(self.train)

        def val_dataloader(self):
            return [data.DataLoader(self.val)]

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return -batch[0], batch[1]

    return Module()


def test_datamodule_is_set_up_with_disjoint_parts_and_its_hooks(module):
    (x, y), (_, held) = (everything(as_samples(module, part)) for part in ("train", "val"))
    assert sorted([*y, *held]) == list(range(10))
    assert x.equal(-X[y])
    assert module.train is None
    with pytest.raises(MissingPart, match="test_dataloader"):
        as_samples(module, "test")


def test_datamodule_that_is_ready_keeps_its_split(module):
    module.setup("fit")
    assert everything(as_samples(module, "val"))[1].tolist() == module.val.indices


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ((X, Y[:9]), "10 inputs but 9 labels"),
        ((X[:0], Y[:0]), "is empty"),
        ([], "is empty"),
        (iter([]), "is empty"),
        ((X.where(X != 7, torch.nan), Y), "NaN or infinity, first in row 3"),
        ((X, Y / 0), "labels of the data hold NaN"),
        ((X.double() * 1e300, Y), "NaN or infinity"),
        ((X, ["a"] * 10), "not an array of numbers"),
        ((X[:, 0], Y), r"x\[:, None\]"),
        (X, "Give a pair"),
        ("mnist", "Give a pair"),
        (data.TensorDataset(X), "has no labels"),
        ([{"a": X[0], "b": 1}], "--loader.input_key"),
        ([(Image.new("L", (2, 2)), 0)], "ToTensor"),
        ([*PAIRS, (torch.ones(3), 0)], "sample 10 of the dataset is .* but sample 0"),
        ([*PAIRS, (X[0] / 0, 0)], "sample 10 of the dataset hold NaN"),
    ],
)
def test_bad_data_is_named(bad, message):
    with pytest.raises(InputError, match=message):
        everything(as_samples(bad))
