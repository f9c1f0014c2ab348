"""The collator against `default_collate`, and `pad_collate`."""

import collections
import pickle
import types

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data
from torchvision import tv_tensors

import feedline
from feedline import pad_collate
from feedline.loader.torch_internals import COLLATE_FUNCTIONS

Pair = collections.namedtuple("Pair", "ids label")
LARGE = (3, 80, 80)

# Each makes one field of sample n. Some differ between samples on purpose.
FIELDS = [
    lambda n: n,
    lambda n: n / 2,
    lambda n: n > 0,
    lambda n: [n, 0.5, True][n % 3],
    lambda n: 2**70,
    lambda n: f"s{n}",
    lambda n: None,
    lambda n: range(n, n + 2),
    lambda n: list(range(n)),
    *(
        lambda n, kind=kind: kind(n)
        for kind in (np.uint8, np.int32, np.uint16, np.float16, np.bool_, np.complex64, np.str_)
    ),
    *(lambda n, kind=kind: np.full((2, 3), n, kind) for kind in ("f4", "i8", "u2", "?", ">i4", "U1", "O")),
    lambda n: np.full(2, n, ["f4", "f8"][n % 2]),
    lambda n: np.zeros([(2, 3), (3, 2)][n % 2]),
    lambda n: np.zeros([2, 1, 3][n % 3]),
    lambda n: np.zeros((0, 4)),
    lambda n: np.arange(6).reshape(2, 3).T + n,
    lambda n: torch.tensor(n),
    lambda n: torch.full(LARGE, n / 3),
    lambda n: torch.full(LARGE, n, dtype=[torch.float32, torch.float64][n % 2]),
    lambda n: torch.full((n + 3, 80, 80), 1.0),
    lambda n: (torch.arange(19200.0) + n).view(80, 80, 3).permute(2, 0, 1),
    lambda n: torch.full(LARGE, 1.0, requires_grad=True),
    lambda n: torch.full(LARGE, 1j).conj(),
    lambda n: tv_tensors.Image(torch.full(LARGE, n / 3)),
    lambda n: torch.eye(2).to_sparse(),
]
CONTAINERS = [
    tuple,
    list,
    lambda fields: dict(zip("abc", fields, strict=False)),
    lambda fields: collections.UserDict(enumerate(fields)),
    lambda fields: types.MappingProxyType(dict(enumerate(fields))),
    lambda fields: Pair(fields[0], fields[-1]),
    collections.deque,
]


def _contained(container, makers):
    return lambda n: container([make(n) for make in makers])


structures = st.recursive(
    st.sampled_from(FIELDS),
    lambda inner: st.builds(_contained, st.sampled_from(CONTAINERS), st.lists(inner, min_size=1, max_size=3)),
    max_leaves=4,
)


@settings(max_examples=600)
@given(structures, st.integers(1, 4))
def test_it_gives_what_default_collate_gives(make, count):
    samples = [make(n) for n in range(count)]
    try:
        theirs = data.default_collate(samples)
    except Exception as error:
        with pytest.raises(type(error)):
            next(iter(feedline.DataLoader(samples, count)))
    else:
        assert_same(next(iter(feedline.DataLoader(samples, count))), theirs)


def test_collate_functions_that_the_user_registered_are_used(monkeypatch):
    monkeypatch.setitem(COLLATE_FUNCTIONS, torch.Tensor, lambda tensors, collate_fn_map: len(tensors))
    assert list(feedline.DataLoader([(torch.zeros(LARGE), "a")] * 2, 2)) == [[2, ("a", "a")]]


@given(
    st.lists(st.lists(st.integers(0, 99), max_size=6), min_size=1, max_size=5),
    st.sampled_from([list, np.array, torch.tensor]),
)
def test_token_ids(sequences, kind):
    ids, labels = pad_collate([(kind(ids), n) for n, ids in enumerate(sequences)], pad=-1, lengths=True)
    expected = pad_sequence([torch.tensor(ids, dtype=torch.int64) for ids in sequences], True, -1)
    assert ids.values.tolist() == expected.tolist() and ids.lengths.tolist() == [*map(len, sequences)]
    assert labels.tolist() == [*range(len(sequences))] and (ids.values.dtype is torch.int64 or not any(sequences))


def detection(height, width, boxes):
    target = {"boxes": [[0.5, 1, 2, 3]] * boxes, "labels": torch.ones(boxes, dtype=torch.int64), "name": "x"}
    return torch.ones(3, height, width), target | {"mask": np.ones((height, width), np.uint8)}


@pytest.mark.parametrize("workers", [0, 1])
def test_boxes_and_masks(workers):
    collate = pickle.loads(pickle.dumps(pad_collate(pad={"labels": -1, "1.mask": 255}, lengths=["boxes"])))
    ((images, targets),) = feedline.DataLoader(
        [detection(2, 3, 0), detection(4, 1, 2)], 2, collate_fn=collate, num_workers=workers
    )
    assert images.shape == (2, 3, 4, 3) and images.sum((1, 2, 3)).tolist() == [18, 12]
    assert_same(targets["boxes"].values, torch.tensor([[[0.0] * 4] * 2, [[0.5, 1, 2, 3]] * 2]))
    assert targets["boxes"].lengths.tolist() == [0, 2] and targets["labels"].tolist() == [[-1, -1], [1, 1]]
    assert targets["mask"][0].tolist() == [[1] * 3] * 2 + [[255] * 3] * 2 and targets["name"] == ["x", "x"]


def test_the_structure_does_not_depend_on_whether_sizes_match():
    for second in (detection(2, 2, 1), detection(3, 2, 5)):
        images, targets = pad_collate([detection(2, 2, 1), second], keep=[0, "labels"])
        assert type(images) is type(targets["labels"]) is list and targets["boxes"].ndim == 3
    assert pad_collate([Pair([1], 0.5), Pair([2, 3], 1.5)]).ids.tolist() == [[1, 0], [2, 3]]
    assert pad_collate([[1, 2], [3, 4]]).tolist() == [[1, 2], [3, 4]]
    assert [field.shape for field in pad_collate([[[1], 0], [[2, 3], 1]])] == [(2, 2), (2,)]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([{"ids": [1]}], {"pad": {"id": 1}}, r"given \['id'\], but the fields are \['ids'\]"),
        ([{"m": torch.ones(2, dtype=torch.uint8)}], {"pad": -1}, "field 'm' with -1: it is torch.uint8"),
        ([{"m": torch.ones(2)}, {"m": torch.ones(2, 2)}], {}, "different numbers of dimensions"),
        ([{"m": [[1], [1, 2]]}], {}, "rows of different lengths"),
        ([{"a": 1}, {"b": 1}], {}, "different keys"),
    ],
)
def test_mistakes_are_explained(samples, options, message):
    with pytest.raises(ValueError, match=message):
        pad_collate(samples, **options)
