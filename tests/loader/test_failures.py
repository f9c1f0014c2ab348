"""Promise 6: a failure names its sample and keeps its type. Also `on_error="skip"`."""

import json
import os
import threading

import pytest
import torch
from PIL import Image, UnidentifiedImageError
from support import assert_same, epochs
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1

import feedline

both_ways = pytest.mark.parametrize("workers", [0, 2])
SMALL = v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()])


class Failing(data.Dataset):
    def __init__(self, bad, make_error=ValueError, length=20):
        self.bad, self.make_error, self.length = bad, make_error, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index in self.bad:
            raise self.make_error()
        return index


class FailingInBatches(Failing):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Tutorial(data.Dataset):
    def __init__(self, root):
        self.paths, self.transform = sorted(root.glob("*/*")), SMALL

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), 0


@both_ways
@pytest.mark.parametrize(("size", "error"), [(900, OSError), (0, UnidentifiedImageError), (None, FileNotFoundError)])
@pytest.mark.parametrize("make", [Tutorial, lambda root: datasets.ImageFolder(root, SMALL)])
def test_a_damaged_image_raises_in_its_turn_with_its_path(workers, size, error, make, own_photos):
    batches = iter(
        feedline.DataLoader(_damaged(make(own_photos), path := _paths(own_photos)[9], size), 4, num_workers=workers)
    )
    next(batches), next(batches)
    with pytest.raises(error) as caught:
        next(batches)
    assert caught.type is error and str(path) in str(caught.value) and "sample 9" in str(caught.value)
    assert len(list(batches)) == 3


def _paths(root):
    return sorted(root.glob("*/*"))


def _damaged(dataset, path, size=900):
    path.unlink() if size is None else os.truncate(path, size)
    return dataset


class Picky(Exception):
    def __init__(self, code, lock):
        super().__init__(f"code {code}")
        self.code, self.lock = code, lock


def _local_error():
    class Local(ValueError):
        pass

    return Local


ERRORS = [
    (KeyError, lambda: KeyError("colour")),
    (AssertionError, AssertionError),
    (PermissionError, lambda: PermissionError(13, "Permission denied", "a.jpg")),
    (UnicodeDecodeError, lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad")),
    (json.JSONDecodeError, lambda: json.JSONDecodeError("bad", "{", 0)),
    (Picky, lambda: Picky(5, threading.Lock())),
    (local := _local_error(), lambda: local("odd")),
]


@both_ways
@pytest.mark.parametrize("kind", [Failing, FailingInBatches])
@pytest.mark.parametrize(("error", "make_error"), ERRORS)
def test_errors_keep_their_type_and_attributes(workers, kind, error, make_error):
    with pytest.raises(error, match="sample 13") as caught:
        list(feedline.DataLoader(kind({13}, make_error), 4, num_workers=workers))
    for name in ("code", "errno", "filename", "lineno", "start"):
        assert getattr(caught.value, name, None) == getattr(make_error(), name, None)
    assert error is not KeyError or caught.value.args == ("colour",)
    assert not workers or "raise self.make_error()" in str(caught.value.__cause__)


@both_ways
def test_stop_iteration_does_not_end_the_epoch_in_silence(workers):
    with pytest.raises(RuntimeError, match="StopIteration was raised in sample 5"):
        list(feedline.DataLoader(Failing({5}, StopIteration), 4, num_workers=workers))


@both_ways
def test_errors_elsewhere_say_where(workers, photos):
    class Stream(data.IterableDataset):
        def __iter__(self):
            return (1 // (3 - n) for n in range(9))

    cases = [
        (Stream(), {}, ZeroDivisionError, "sample 3 of the stream"),
        (range(9), {"collate_fn": lambda batch: 1 // (batch[0] - 2)}, ZeroDivisionError, "collating samples 2, 3"),
        ([None] * 4, {}, TypeError, "must contain tensors.*samples 0, 1"),
        (data.TensorDataset(torch.zeros(3)), {"sampler": [0, 7]}, IndexError, "sample 7"),
        (datasets.ImageFolder(photos, SMALL), {"sampler": [0, 99]}, IndexError, "sample 99"),
        (datasets.ImageFolder(photos, v1.RandomCrop(200)), {}, ValueError, r"crop size.*sample 0, .*000\.jpg"),
    ]
    for dataset, options, error, message in cases:
        with pytest.raises(error, match=message):
            list(feedline.DataLoader(dataset, 2, num_workers=workers, **options))


@both_ways
def test_samples_of_different_shapes(workers, photos):
    ragged = [{"target": {"boxes": torch.zeros(n, 4)}} for n in (2, 2, 3)]
    message = r"sample\['target'\]\['boxes'\].*\(2, 4\) in sample 0 but .*\(3, 4\) in sample 2.*pad_collate"
    with pytest.raises(RuntimeError, match=message):
        list(feedline.DataLoader(ragged, 3, num_workers=workers))
    with pytest.raises(RuntimeError, match=r"sample\[0\].* in sample 0, .*000\.jpg but .* in sample 1, .*003\.jpg"):
        list(feedline.DataLoader(datasets.ImageFolder(photos, v1.ToTensor()), 8, num_workers=workers))


def test_skipping_is_the_same_everywhere_and_logged_once(own_photos, caplog):
    dataset = _damaged(datasets.ImageFolder(own_photos, SMALL), path := _paths(own_photos)[9])
    results = []
    for options in ({"threads": 1}, {"threads": 3, "cache": False}, {"num_workers": 2, "timeout": 60}):
        caplog.clear()
        loader = feedline.DataLoader(dataset, 4, True, on_error="skip", **options)
        results.append(epochs(loader, 2))
        (skipped,) = loader.stats().skipped
        assert (skipped.index, skipped.path) == (9, str(path)) and "truncated" in skipped.error
        assert len(caplog.records) == 1 and str(path) in caplog.text
        assert [len(labels) for _, labels in results[-1]] == [4] * 12
    assert_same(results[1:], results[:1] * 2)


@both_ways
@pytest.mark.parametrize("kind", [Failing, FailingInBatches])
def test_substitutes_come_only_from_what_the_sampler_gives(workers, kind):
    sampler = data.SubsetRandomSampler(range(10))
    loader = feedline.DataLoader(kind({2, 7}, length=1000), 5, sampler=sampler, on_error="skip", num_workers=workers)
    for batch in loader:
        assert batch.tolist() == loader.last_indices and set(loader.last_indices) <= set(range(10)) - {2, 7}


@both_ways
def test_skipping_has_limits(workers):
    options = {"on_error": "skip", "num_workers": workers}
    assert len(epochs(feedline.DataLoader(Failing({1, 2, 3}), 4, max_errors=3, **options), 2)) == 10
    batches = iter(feedline.DataLoader(Failing({1, 2, 3}), 4, max_errors=2, **options))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="more than max_errors=2"):
            next(batches)
    with pytest.raises(ValueError, match="could not be skipped"):
        list(feedline.DataLoader(Failing(range(20)), 4, **options))


def test_streams_cannot_skip():
    with pytest.raises(ValueError, match="needs a dataset with indices"):
        feedline.DataLoader(data.ChainDataset([]), on_error="skip")
