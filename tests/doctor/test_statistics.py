import numpy as np
import pytest
import torch
import torchvision
from support import MEAN, STD
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms

from feedline import DataLoader, ImageFolder, statistics


def assert_measures(measured, images, tolerance=1e-7):
    pixels = torch.cat([image.double().flatten(1) for image in images], dim=1)
    np.testing.assert_allclose(measured, [pixels.mean(1), pixels.std(1, correction=0)], atol=tolerance, rtol=0)


def test_every_pixel_counts_once_whatever_the_sizes(photos):
    theirs = torchvision.datasets.ImageFolder(photos, transforms.ToTensor())
    images = [image for image, _ in theirs]
    normalised = ImageFolder(photos, transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)]))
    as_arrays = ImageFolder(photos, np.array)
    for source in (photos, theirs, DataLoader(normalised, 4), as_arrays, ImageFolder(photos, transforms.PILToTensor())):
        assert_measures(statistics(source), images)
    assert len(normalised.transform.transforms) == 2
    assert_measures(statistics(Subset(theirs, [3, 9])), [images[3], images[9]])


def test_measures_after_the_transform_and_leaves_the_generator_alone(photos):
    grey = ImageFolder(
        photos, transforms.Compose([transforms.CenterCrop(20), transforms.Grayscale(), transforms.ToTensor()])
    )
    assert_measures(statistics(grey), [image for image, _ in grey], 1e-4)
    augmented, state = ImageFolder(photos, transforms.RandomCrop(8)), torch.get_rng_state()
    assert statistics(augmented) == statistics(augmented) and torch.equal(torch.get_rng_state(), state)


def test_a_small_spread_around_a_large_mean_and_the_text_to_paste():
    images = 1e8 + torch.rand(50, 2, 4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    measured = statistics(TensorDataset(images))
    assert_measures(measured, images, 1e-6)
    pasted = eval(str(measured), vars(transforms).copy())
    np.testing.assert_allclose([pasted.mean, pasted.std], measured, atol=1e-4, rtol=0)


def test_bad_samples_are_named(own_photos):
    (own_photos / "class0" / "bad.jpg").write_text("no image")
    with pytest.raises(OSError, match=r"bad\.jpg"):
        statistics(own_photos)
    with pytest.raises(ValueError, match="sample 1 has NaN"):
        statistics([torch.ones(3, 2, 2), torch.full((3, 2, 2), torch.nan)])
    with pytest.raises(ValueError, match="differ in their channels"):
        statistics([torch.ones(3, 2, 2), torch.ones(1, 2, 2)])
