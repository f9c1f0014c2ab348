"""Promise 2. Every lowering goes through here, with torchvision as the oracle."""

import functools

import numpy as np
import pytest
import torch
from chains import CONVERSIONS, SETTINGS, both_results, difference, images, transforms
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.models import EfficientNet_B0_Weights, ResNet50_Weights
from torchvision.transforms import v2

from feedline.compiler.lowerings import LOWERINGS, flatten

seeds = st.integers(0, 2**16)
PIXEL_STEPS = set(SETTINGS) - CONVERSIONS
MAGNIFYING = {name for name in SETTINGS if name.endswith(("ize", "ontrast")) or "Augment" in name} - {
    "Resize",
    "Normalize",
}
ROUNDING = 1e-3


def test_every_lowering_has_a_strategy():
    assert {name.rpartition(".")[2] for name in LOWERINGS if name.startswith("torchvision.")} == set(SETTINGS)


@functools.cache
def matmul_fuses():
    """Where it does, torch's nearest warps break ties in another way."""
    generator = torch.Generator().manual_seed(0)
    a, b = torch.rand(1, 999, 3, generator=generator), torch.rand(1, 3, 2, generator=generator)
    return not torch.equal(a.bmm(b), a[..., :1] * b[:, 0] + a[..., 1:2] * b[:, 1] + a[..., 2:] * b[:, 2])


def tolerance(step, on_pillow):
    """The largest difference, in levels, as docs/transforms.md states it."""
    name, interpolation = type(step).__name__, str(getattr(step, "interpolation", "")).lower()
    smooth = "bilinear" in interpolation or "bicubic" in interpolation
    if name == "GaussianBlur" or (smooth and "Resize" not in name):
        return 1
    if "bicubic" in interpolation and not on_pillow:
        return 2
    rounds = smooth or name in ("ColorJitter", "Grayscale", "RandomGrayscale")
    return 1 if rounds and not on_pillow else 0


@pytest.mark.parametrize("name", sorted(SETTINGS))
@settings(max_examples=60)
@given(data=st.data(), image=images(), as_float=st.booleans(), seed=seeds)
def test_each_step(name, data, image, as_float, seed):
    step = data.draw(transforms([name]))
    as_float &= name not in ("RandomApply", "RandomChoice")  # These hold chains, in which roundings add up.
    before = [v2.ToDtype(torch.float32, scale=True)] * (as_float and isinstance(image, torch.Tensor))
    results = both_results([*before, step], image, seed)
    assume(results and results[0].length > len(before))
    error, interpolation = difference(*results), str(getattr(step, "interpolation", "")).lower()
    on_pillow, nearest = isinstance(image, Image.Image), "nearest" in interpolation
    if "Augment" in name and not (on_pillow and nearest):  # A policy is a chain, and may magnify one level.
        assert np.median(error) <= 1
    elif on_pillow or "Resize" in name or not nearest or not matmul_fuses():
        assert error.max() <= tolerance(step, on_pillow) * (1 + ROUNDING)
        assert error.max() <= 1 + ROUNDING or error.mean() < 0.5


@settings(max_examples=300)
@given(
    steps=st.lists(transforms(PIXEL_STEPS).filter(lambda step: tolerance(step, True) == 0), max_size=6),
    ending=st.lists(transforms(CONVERSIONS - {"ToPILImage"}), max_size=3),
    image=images(["pillow"]),
    seed=seeds,
)
def test_chains_on_pillow_images_are_exact(steps, ending, image, seed):
    results = both_results(steps + ending, image, seed)
    assume(results)
    assert difference(*results).max() == 0
    assert isinstance(results[1], type(results[2]))


@settings(max_examples=200)
@given(steps=st.lists(transforms(set(SETTINGS) - MAGNIFYING), max_size=6), image=images(), seed=seeds)
def test_chains_in_any_order_are_close(steps, image, seed):
    results = both_results(steps, image, seed)
    assume(results and results[0].form.dtype in (torch.uint8, torch.float32, torch.float64))
    error = difference(*results)
    assert error.mean() <= (1 if error.size > 100 else 3)


@pytest.mark.parametrize("weights", [ResNet50_Weights.IMAGENET1K_V2, EfficientNet_B0_Weights.IMAGENET1K_V1])
def test_presets_compile_whole(weights, photos):
    preset, image = weights.transforms(), Image.open(next(photos.glob("*/*")))
    segment, ours, _ = both_results(flatten(preset), image, 0)
    assert segment.obstacle is None
    assert torch.equal(ours, preset(image))


@pytest.mark.parametrize("turn", [-0.5, -0.07, 0.3])
def test_hue_equals_pillow_across_the_colour_cube(turn):
    cube = np.indices((256, 86, 52), np.uint8).reshape(3, 256, -1) * np.array([1, 3, 5], np.uint8)[:, None, None]
    image = Image.fromarray(cube.transpose(1, 2, 0))
    assert difference(*both_results([v1.ColorJitter(hue=(turn, turn))], image, 0)).max() == 0


@pytest.mark.parametrize(("size", "target"), [((3, 900), (3, 20)), ((700, 2), (9, 40)), ((1500, 1100), (7, 5))])
def test_extreme_shapes(size, target):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    assert difference(*both_results([v1.Resize(target, v1.InterpolationMode.BICUBIC)], image, 0)).max() == 0


def test_erasing_then_normalising(photos):
    image = Image.open(next(photos.glob("*/*")))
    for value in (0.3, "random"):
        steps = [v1.ToTensor(), v2.RandomErasing(1, value=value), v1.Normalize([0.4], [0.2]), v1.CenterCrop(9)]
        segment, ours, theirs = both_results(steps, image, 0)
        assert segment.length == 3 and torch.equal(ours, theirs)


def test_a_chain_that_magnifies_differences_stays_close_on_average(photos):
    steps = [v1.RandomResizedCrop(64), v1.GaussianBlur(7), v1.RandomSolarize(128, 1), v2.RandAugment(), v1.ToTensor()]
    errors = [
        difference(*both_results(steps, Image.open(path), n)) for n, path in enumerate(sorted(photos.glob("*/*")))
    ]
    assert np.mean(errors) < 0.5


def test_real_photos(shared_data):
    steps = [v1.RandomResizedCrop(224), v1.RandomHorizontalFlip(), v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.ToTensor()]
    for seed, path in enumerate(sorted(shared_data.glob("photos/*/*"))[::8]):
        assert difference(*both_results(steps, Image.open(path).convert("RGB"), seed)).max() == 0
