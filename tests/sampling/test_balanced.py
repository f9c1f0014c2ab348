import numpy as np
import pytest
import torch
from support import epochs
from torch.utils.data import Subset

from feedline import BalancedSampler, DataLoader, ImageFolder


def test_classes_get_equal_shares_and_samples_take_turns():
    labels = np.repeat([7, 2, 5], [90, 7, 3])
    drawn = np.array(list(BalancedSampler(labels)))
    assert sorted(np.unique(labels[drawn], return_counts=True)[1]) == [33, 33, 34]
    times = np.bincount(drawn, minlength=100)
    assert all(np.ptp(times[labels == label]) <= 1 for label in (7, 2, 5))


def test_epochs_differ_and_repeat_under_a_seed():
    sampler = BalancedSampler(["a"] * 30 + ["b"] * 3, num_samples=20)
    first, second = (torch.cat(epochs(DataLoader(range(33), 20, sampler=sampler), 2)) for _ in range(2))
    assert torch.equal(first, second) and len(first) == 40 and not torch.equal(first[:20], first[20:])


def test_reads_the_labels_of_a_dataset(photos):
    subset = Subset(ImageFolder(photos), [23, *range(8)])
    assert list(BalancedSampler(subset, 10)).count(0) == 5
    with pytest.raises(ValueError, match="needs classes"):
        BalancedSampler([0.5, 0.25])


def test_more_items_than_torchs_weighted_sampler_takes():
    labels = np.zeros(2**24 + 2, np.uint8)
    labels[-1] = 1
    assert list(BalancedSampler(labels, 100)).count(2**24 + 1) == 50
