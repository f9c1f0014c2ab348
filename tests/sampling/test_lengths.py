import numpy as np
import pytest
import torch
from support import epochs

from feedline import DataLoader, LengthBatchSampler, TextDataset, split


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("drop_last", [True, False])
def test_each_sample_comes_once_with_little_padding(shuffle, drop_last):
    torch.manual_seed(0)
    lengths = np.random.default_rng(0).integers(1, 100, 1003)
    sampler = LengthBatchSampler(lengths, 8, shuffle, drop_last)
    batches = list(sampler)
    drawn = [index for batch in batches for index in batch]
    assert len(batches) == len(sampler) and len(drawn) == len(set(drawn)) == (1000 if drop_last else 1003)
    assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.05 * lengths.sum()
    assert (list(sampler) != batches) == shuffle


def test_batches_a_part_of_a_text():
    train, _ = split(TextDataset(["a", "a a a"] * 10), [16, 4], shuffle=False)
    assert all(ids.all() for ids, _ in epochs(DataLoader(train, batch_sampler=LengthBatchSampler(train, 4))))
