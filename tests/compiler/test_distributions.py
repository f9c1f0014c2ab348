"""The loader's own parameter draws against torchvision's, and what they do to pixels."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedline.compiler.form import Form, Kind
from feedline.compiler.program import Dice, Program
from feedline.compiler.segment import Segment

COUNT = 3000
STEPS = {
    "crop and resize": (v1.RandomResizedCrop(32), (375, 500)),
    "crop that often falls back": (v2.RandomResizedCrop(32, (0.5, 1)), (100, 260)),
    "crop that always falls back": (v1.RandomResizedCrop(32, (0.9, 1)), (400, 30)),
    "padded crop": (v1.RandomCrop(32, 4), (32, 32)),
    "crop padded as needed": (v2.RandomCrop((40, 20), (1, 2, 3, 4), pad_if_needed=True), (25, 30)),
    "horizontal flip": (v1.RandomHorizontalFlip(0.3), (8, 8)),
    "vertical flip": (v2.RandomVerticalFlip(0.8), (8, 8)),
    "jitter": (v1.ColorJitter(0.4, (0.5, 2), 0, 0.1), (8, 8)),
}


def drawn_by_loader(steps, size, seed=7, positions=None):
    positions = np.arange(COUNT) if positions is None else positions
    sides = (np.full(len(positions), side) for side in size)
    return Program(steps, *sides, Dice(seed, positions)).table(len(positions)).reshape(len(positions), -1)


def lowered(*transforms):
    segment = Segment(transforms, Form(Kind.PILLOW, 3))
    assert segment.length == len(transforms)
    return segment.steps


@pytest.mark.parametrize("name", STEPS)
def test_parameters_follow_torchvision(name):
    transform, size = STEPS[name]
    steps = lowered(transform)
    torch.manual_seed(0)
    theirs = np.nan_to_num([Program(steps, *size).single_table().ravel() for _ in range(COUNT)])
    ours = np.nan_to_num(drawn_by_loader(steps, size))
    # Random mixtures of the parameters also show a wrong dependence between them.
    mixtures = np.random.default_rng(0).normal(size=(ours.shape[1], 6)) / (theirs.std(axis=0)[:, None] + 1e-3)
    for a, b in zip(np.c_[ours, ours @ mixtures].T, np.c_[theirs, theirs @ mixtures].T, strict=True):
        assert ks_2samp(a.round(6), b.round(6), method="asymp").pvalue > 1e-3
    for a, b in zip(ours.T, theirs.T, strict=True):
        if len(set(b)) < 30 and np.unique(b, return_counts=True)[1].min() > 20:
            assert set(a) == set(b)


def test_steps_samples_and_seeds_are_independent():
    steps = lowered(v1.RandomHorizontalFlip(), v1.RandomHorizontalFlip())
    first, second = drawn_by_loader(steps, (8, 8))[:, [2, -5]].T
    other_seed = drawn_by_loader(steps, (8, 8), seed=8)[:, 2]
    correlations = np.corrcoef([first, second, other_seed, np.roll(first, 1), np.roll(second, 1)])
    assert np.abs(correlations - np.eye(5)).max() < 0.07


def test_a_sample_draws_the_same_in_any_company():
    steps = lowered(v1.RandomResizedCrop(32), v1.ColorJitter(0.3, 0.3, 0.3, 0.3))
    some = np.array([2999, 5, 77])
    assert np.array_equal(drawn_by_loader(steps, (90, 70), positions=some), drawn_by_loader(steps, (90, 70))[some])
