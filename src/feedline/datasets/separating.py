"""Copies of a dataset that share its samples and not its transform."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset

from feedline.datasets.nesting import leaves
from feedline.system.generators import undisturbed

_NAMES = ("transform", "transforms", "tfms", "augment", "augmentation", "augmentations")
_ALWAYS_RANDOM = {
    "AugMix",
    "AutoAugment",
    "ColorJitter",
    "ElasticTransform",
    "GaussianNoise",
    "RandAugment",
    "ScaleJitter",
    "TrivialAugmentWide",
}
_USUAL_CROP = 0.875  # of the shorter side, as in 224 of 256
_DEEPEST_WRAPPER = 8


def with_transform(dataset: Any, change: Callable[[Any], Any], depth: int = 0) -> Any:
    """A shallow copy in which `change(transform)` stands for the transform, also inside wrappers."""
    twin = copy.copy(dataset)
    members = getattr(twin, "__dict__", {})
    if name := _transform_name(dataset):
        members[name] = change(members[name])
        joint = members.get("transforms") if name == "transform" else None
        if type(joint).__name__ == "StandardTransform" or (joint is None and _is_vision(dataset)):
            from torchvision.datasets.vision import StandardTransform

            members["transforms"] = StandardTransform(members[name], members.get("target_transform"))
    elif isinstance(dataset, ConcatDataset):
        twin.datasets = [with_transform(inner, change, depth + 1) for inner in dataset.datasets]
    elif depth < _DEEPEST_WRAPPER:
        members.update({k: with_transform(v, change, depth + 1) for k, v in members.items() if isinstance(v, Dataset)})
    return twin


def _is_vision(dataset: Any) -> bool:
    return any(kind.__name__ == "VisionDataset" for kind in type(dataset).__mro__)


def _transform_name(dataset: Any) -> str | None:
    members = getattr(dataset, "__dict__", {})
    held = [
        name for name in _NAMES if callable(members.get(name)) and type(members[name]).__name__ != "StandardTransform"
    ]
    others = [name for name, value in members.items() if type(value).__name__ == "Compose" and "target" not in name]
    return next(iter([*held, *others, *(name for name in _NAMES if members.get(name, False) is None)]), None)


def transform_of(dataset: Any) -> Any:
    found: list[Any] = []
    with_transform(dataset, found.append)
    return found[0] if found else None


class _Reached(BaseException):
    """Not an `Exception`, which a dataset may catch to skip bad samples."""


def _reach(*args: Any, **options: Any) -> NoReturn:
    raise _Reached


def check_separable(dataset: Any) -> None:
    """Raise unless a copy of each dataset really applies the transform that it is given."""
    for leaf in filter(len, leaves(dataset)):
        if type(leaf).__getitem__.__module__.startswith("torchvision.datasets.folder"):
            continue
        try:
            with undisturbed():
                with_transform(leaf, lambda _: _reach)[0]
        except _Reached:
            continue
        raise ValueError(
            f"the parts of a {type(leaf).__name__} cannot have transforms of their own, since its __getitem__ does not "
            "apply self.transform. Make it do so, or split a plain one and use Subset(augmenting, train.indices)"
        )


def is_random(dataset: Any, tries: int = 8) -> bool:
    """Whether one sample comes out differently from time to time."""
    with undisturbed():
        first = _contents(dataset[0])
        return any(_contents(dataset[0]) != first for _ in range(tries))


def _contents(sample: Any) -> Any:
    if isinstance(sample, tuple | list | dict):
        return list(map(_contents, sample.values() if isinstance(sample, dict) else sample))
    if isinstance(sample, torch.Tensor):
        return sample.detach().cpu().to_dense().double().numpy().tobytes()
    return np.asarray(sample).tobytes() if hasattr(sample, "__array_interface__") else None


def without_augmentation(transform: Any) -> Any:
    """A copy without torchvision's random steps. Centred crops of the same size take the place of random ones."""
    steps = _steady_steps(transform)
    if len(steps) > 1:
        from torchvision.transforms import Compose

        return Compose(steps)
    return steps[0] if steps else None


def _steady_steps(step: Any) -> list[Any]:
    kind = next((kind for kind in type(step).__mro__ if kind.__module__.startswith("torchvision.transforms")), None)
    if kind is None:
        return [copy.deepcopy(step)]
    from torchvision import transforms
    from torchvision.transforms import v2

    family, name = v2 if ".v2." in kind.__module__ else transforms, kind.__name__
    if name == "Compose":
        steps = [steady for inner in step.transforms for steady in _steady_steps(inner)]
        return [family.Compose(steps)] if steps else []
    if name == "RandomResizedCrop":
        larger = round(max(step.size) / _USUAL_CROP)
        return [family.Resize(larger, step.interpolation, antialias=step.antialias), family.CenterCrop(step.size)]
    if name == "RandomCrop":
        return [family.CenterCrop(step.size)]
    is_random_blur = name == "GaussianBlur" and step.sigma[0] != step.sigma[1]
    is_certain = (
        name.startswith("Random") and getattr(step, "p", None) == 1 and name.endswith(("Flip", "Grayscale", "Invert"))
    )
    if not is_certain and (name.startswith("Random") or name in _ALWAYS_RANDOM or is_random_blur):
        return []
    return [copy.deepcopy(step)]
