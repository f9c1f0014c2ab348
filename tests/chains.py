"""Hypothesis strategies for images and for every transform that has a lowering."""

import random
import warnings

import numpy as np
import torch
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from feedline.compiler.chain import run_segment
from feedline.compiler.form import form_of
from feedline.compiler.segment import Segment

apis = st.sampled_from([v1, v2])
# Sizes around the kernels' vector lengths are where the edges are.
sides = st.one_of(st.integers(1, 80), st.sampled_from([1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130]))
sizes = st.one_of(sides, st.tuples(sides, sides), st.lists(sides, min_size=1, max_size=2))
margins = st.integers(0, 12)
paddings = st.one_of(margins, *(st.lists(margins, min_size=n, max_size=n) for n in (1, 2, 4)))
borders = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
fills = st.one_of(st.sampled_from([0, 1, 127, 255]), st.tuples(*[st.integers(0, 255)] * 3))
interpolations = st.sampled_from(
    [InterpolationMode[name] for name in ("BILINEAR", "BICUBIC", "NEAREST", "NEAREST_EXACT", "LANCZOS")]
)
strengths = st.sampled_from([0, 0.2, 0.8])
chances = st.sampled_from([0.0, 0.5, 1.0])

warps = {
    "interpolation": st.sampled_from([InterpolationMode[n] for n in ("NEAREST", "BILINEAR", "BICUBIC")]),
    "fill": fills,
}
policy_warps = warps | {"fill": st.none() | fills}
angles = st.sampled_from([0, 30, 180, (90, 90), (180, 180)])
centres = st.sampled_from([None, None, (0, 0), (7, 3.5)])
branches = st.lists(
    st.deferred(
        lambda: transforms(["ColorJitter", "RandomHorizontalFlip", "RandomInvert", "CenterCrop", "RandomApply"])
    ),
    min_size=1,
    max_size=2,
)

SETTINGS = {
    "AutoAugment": {"policy": st.sampled_from(v1.AutoAugmentPolicy), **policy_warps},
    "GaussianBlur": {"kernel_size": st.sampled_from([3, (5, 9), 23]), "sigma": st.sampled_from([(0.1, 2), 5.0])},
    "RandAugment": {"num_ops": st.integers(0, 3), "magnitude": st.sampled_from([9, 20, 30]), **policy_warps},
    "RandomAdjustSharpness": {"sharpness_factor": st.sampled_from([0, 0.3, 2]), "p": chances},
    "RandomAffine": {
        "degrees": angles,
        "translate": st.sampled_from([None, (0.1, 0.3)]),
        "scale": st.sampled_from([None, (0.5, 2), (1.25, 1.25)]),
        "shear": st.sampled_from([None, 20, (0, 10, -30, 30)]),
        "center": centres,
        **warps,
    },
    "RandomApply": {"transforms": branches, "p": chances},
    "RandomAutocontrast": {"p": chances},
    "RandomChoice": {"transforms": branches},
    "RandomEqualize": {"p": chances},
    "RandomErasing": {"p": chances, "value": st.sampled_from([0, 0.3, (1, 2, 3), "random"])},
    "RandomGrayscale": {"p": chances},
    "RandomInvert": {"p": chances},
    "RandomPerspective": {"distortion_scale": st.sampled_from([0.2, 0.6]), "p": chances, **warps},
    "RandomPosterize": {"bits": st.integers(1, 8), "p": chances},
    "RandomRotation": {"degrees": angles, "expand": st.booleans(), "center": centres, **warps},
    "RandomSolarize": {"threshold": st.sampled_from([0, 127.5, 200]), "p": chances},
    "TrivialAugmentWide": policy_warps,
    "CenterCrop": {"size": sizes},
    "ColorJitter": {
        "brightness": strengths,
        "contrast": strengths,
        "saturation": strengths,
        "hue": st.sampled_from([0, 0.1, 0.5]),
    },
    "ConvertImageDtype": {"dtype": st.sampled_from([torch.float32, torch.float64, torch.float16, torch.uint8])},
    "Grayscale": {"num_output_channels": st.sampled_from([1, 3])},
    "Normalize": {"mean": st.sampled_from([[0.5], [0.4, 0.5, 0.6]]), "std": st.sampled_from([[0.25], (0.2, 0.3, 0.4)])},
    "PILToTensor": {},
    "Pad": {"padding": paddings, "fill": fills, "padding_mode": borders},
    "RandomCrop": {
        "size": sizes,
        "padding": st.none() | paddings,
        "pad_if_needed": st.booleans(),
        "fill": fills,
        "padding_mode": borders,
    },
    "RandomHorizontalFlip": {"p": chances},
    "RandomResizedCrop": {
        "size": sizes,
        "scale": st.sampled_from([(0.08, 1.0), (0.9, 1.0)]),
        "ratio": st.sampled_from([(3 / 4, 4 / 3), (1, 1), (2, 3)]),
        "interpolation": interpolations,
        "antialias": st.booleans(),
    },
    "RandomVerticalFlip": {"p": chances},
    "Resize": {
        "size": sizes,
        "interpolation": interpolations,
        "max_size": st.sampled_from([None, None, 90]),
        "antialias": st.booleans(),
    },
    "ToDtype": {"dtype": st.sampled_from([torch.float32, torch.bfloat16, torch.int64]), "scale": st.booleans()},
    "ToImage": {},
    "ToPILImage": {},
    "ToPureTensor": {},
    "ToTensor": {},
}
CONVERSIONS = {name for name in SETTINGS if name.startswith(("To", "PIL", "Convert", "Normalize"))}


@st.composite
def transforms(draw, names):
    name = draw(st.sampled_from(sorted(names)))
    kind = getattr(draw(apis), name, None) or getattr(v2, name)
    with warnings.catch_warnings(action="ignore"):
        return kind(**draw(st.fixed_dictionaries(SETTINGS[name])))


@st.composite
def images(draw, kinds=("pillow", "tensor", "tv_image")):
    shape = draw(sides), draw(sides), draw(st.sampled_from([1, 3]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    texture = draw(st.sampled_from(["noise", "black and white", "flat patches"]))
    pixels = rng.integers(0, 256, shape, np.uint8)
    if texture == "black and white":
        pixels = np.where(pixels[..., :1] > 127, 255, 0).astype(np.uint8).repeat(shape[2], axis=2)
    elif texture == "flat patches":
        pixels = pixels.repeat(7, axis=0).repeat(5, axis=1)[: shape[0], : shape[1]].copy()
    kind = draw(st.sampled_from(kinds))
    if kind == "pillow":
        return Image.fromarray(pixels.squeeze(2) if shape[2] == 1 else pixels)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    tensor = tensor.contiguous() if draw(st.booleans()) else tensor
    return tv_tensors.Image(tensor) if kind == "tv_image" else tensor


def both_results(steps, image, seed):
    """What the kernel and torchvision make of the steps that compile, from one seed. None where either declines."""
    segment = Segment(steps, form_of(image))
    torch.manual_seed(seed)
    random.seed(seed)
    ours = run_segment(segment, image)
    after_ours = torch.rand(1)
    if ours is None:
        return None
    torch.manual_seed(seed)
    random.seed(seed)
    with warnings.catch_warnings(action="ignore"):
        for step in steps[: segment.length]:
            image = step(image)
    assert torch.rand(1) == after_ours, "the two drew different amounts of randomness"
    return segment, ours, image


def difference(segment, ours, theirs):
    """In levels of 255."""
    if isinstance(theirs, Image.Image):
        assert (ours.mode, ours.size) == (theirs.mode, theirs.size)
        return np.abs(np.asarray(ours, float) - np.asarray(theirs, float))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    levels = segment.form.levels().double()
    level = (levels[..., -1:] - levels[..., :1]).abs().clamp(min=1e-9) / 255
    return ((ours.double() - theirs.double()).abs() / level).numpy()
