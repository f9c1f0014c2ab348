"""Which lowering belongs to which transform. A transform counts only if it behaves exactly as the stock class."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedline.compiler import colours, framing, resizing, values
from feedline.compiler.form import Form, Kind, NotCompilable
from feedline.compiler.program import Step
from feedline.compiler.settings import is_v2

Lowering = Callable[[Any, Form], tuple[Step | None, Form]]

_BY_NAME: dict[str, Lowering] = {
    "CenterCrop": framing.lower_center_crop,
    "ColorJitter": colours.lower_color_jitter,
    "ConvertImageDtype": values.lower_value_map,
    "Grayscale": colours.lower_grayscale,
    "Normalize": values.lower_value_map,
    "PILToTensor": values.lower_value_map,
    "Pad": framing.lower_pad,
    "RandomCrop": framing.lower_random_crop,
    "RandomHorizontalFlip": framing.lower_horizontal_flip,
    "RandomResizedCrop": resizing.lower_random_resized_crop,
    "RandomVerticalFlip": framing.lower_vertical_flip,
    "Resize": resizing.lower_resize,
    "ToDtype": values.lower_value_map,
    "ToImage": values.lower_value_map,
    "ToPILImage": values.lower_to_pil_image,
    "ToPureTensor": values.lower_value_map,
    "ToTensor": values.lower_value_map,
}


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _preset_steps(preset: Any) -> list[Any]:
    return [
        v1.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias),
        v1.CenterCrop(preset.crop_size),
        _TensorIfPillow(),
        v1.ConvertImageDtype(torch.float32),
        v1.Normalize(preset.mean, preset.std),
    ]


class _TensorIfPillow:
    def __call__(self, image: Any) -> Any:
        return image if isinstance(image, torch.Tensor) else v1.functional.pil_to_tensor(image)

    def __repr__(self) -> str:
        return "PILToTensor()"


# Classes go by name, so that timm and torchvision's private presets need not be imported.
LOWERINGS: dict[str, Lowering] = {
    **{_full_name(getattr(api, name)): f for name, f in _BY_NAME.items() for api in (v1, v2) if hasattr(api, name)},
    _full_name(_TensorIfPillow): values.lower_value_map,
    "timm.data.transforms.MaybeToTensor": values.lower_value_map,
    "timm.data.transforms.MaybePILToTensor": values.lower_value_map,
}
CONTAINERS: dict[str, Callable[[Any], Any]] = {
    _full_name(v1.Compose): lambda compose: compose.transforms,
    _full_name(v2.Compose): lambda compose: compose.transforms,
    _full_name(torch.nn.Sequential): list,
    "torchvision.transforms._presets.ImageClassification": _preset_steps,
}
_HARMLESS = {"__init__", "__repr__", "__str__", "extra_repr", "__new__"}


class Twin:
    """Marks a compiled stand-in for `original`."""

    __slots__ = ()
    original: Any


def stock_name(transform: Any) -> str:
    """The name of the known class that this transform behaves as."""
    lineage = type(transform).__mro__
    stock = next((kind for kind in lineage if _full_name(kind) in LOWERINGS or _full_name(kind) in CONTAINERS), None)
    if stock is None:
        raise NotCompilable("there is no compiled form of it")
    added = [vars(kind) for kind in lineage if kind not in stock.__mro__]
    for name, member in (item for members in (*added, vars(transform)) for item in members.items()):
        replaces_method = callable(getattr(stock, name, None)) and name not in _HARMLESS
        if replaces_method or isinstance(member, property):
            raise NotCompilable(f"it overrides {name}")
    for name in ("__call__", "forward", "transform"):
        method = getattr(stock, name, None)
        if inspect.isfunction(method) and not method.__module__.startswith(("torch", "timm", "feedline")):
            raise NotCompilable(f"its {name} has been replaced")
    if getattr(transform, "_forward_hooks", None) or getattr(transform, "_forward_pre_hooks", None):
        raise NotCompilable("it has a hook")
    return _full_name(stock)


def walk(transform: Any) -> Iterator[tuple[Any, str | None]]:
    """Every container and step in order, each with its stock name if it has one."""
    if isinstance(transform, Twin):
        transform = transform.original
    try:
        name = stock_name(transform)
    except NotCompilable:
        name = None
    yield transform, name
    if name in CONTAINERS:
        for inner in CONTAINERS[name](transform):
            yield from walk(inner)


def flatten(transform: Any) -> list[Any]:
    return [] if transform is None else [step for step, name in walk(transform) if name not in CONTAINERS]


def lower(transform: Any, form: Form) -> tuple[Step | None, Form]:
    """The step to run, if any pixels change, and the form that comes out. Raises NotCompilable."""
    lowering = LOWERINGS[stock_name(transform)]
    if lowering in (values.lower_value_map, values.lower_to_pil_image):
        return lowering(transform, form)
    if form.kind is Kind.ARRAY:
        raise NotCompilable("it gets a NumPy array")
    step, form = lowering(transform, form)
    return step, replace(form, kind=Kind.TENSOR) if form.kind is Kind.TV_IMAGE and not is_v2(transform) else form
