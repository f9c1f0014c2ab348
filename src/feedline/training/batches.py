"""A batch as a model's arguments and a target."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from feedline.loader.device import moved

LABEL_KEYS = ("label", "labels", "target", "targets", "y")


class Batch(NamedTuple):
    inputs: tuple[Any, ...]
    named: dict[str, Any]
    targets: Any

    @property
    def tensors(self) -> list[torch.Tensor]:
        found = (*self.inputs, *self.named.values(), self.targets)
        return [value for value in found if isinstance(value, torch.Tensor) and value.ndim]

    @property
    def size(self) -> int:
        return len((self.tensors or self.inputs)[0])

    def through(self, model: Any) -> Any:
        outputs = model(*self.inputs, **self.named)
        return getattr(outputs, "logits", outputs)  # as Hugging Face's models and Inception give them

    def for_tracing(self, model: Any) -> tuple[Any, ...]:
        """The inputs by position, which is how the tracer takes them."""
        if not self.named:
            return self.inputs
        bound = inspect.signature(model.forward).bind(**self.named)
        return bound.args


def unpack(batch: Any, device: torch.device) -> Batch:
    """`(inputs..., target)`, or a dict with the target under one of `LABEL_KEYS`. A lone input has no target."""
    batch = moved(batch, device, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))
    if isinstance(batch, Mapping):
        batch = dict(batch)
        key = next((key for key in LABEL_KEYS if key in batch), None)
        targets = batch.pop(key, None)
        return Batch(tuple(batch.values()), {}, targets) if len(batch) == 1 else Batch((), batch, targets)
    if not isinstance(batch, list | tuple):
        return Batch((batch,), {}, None)
    return Batch(tuple(batch[:-1]), {}, batch[-1]) if len(batch) > 1 else Batch(tuple(batch), {}, None)


def device_of(model: torch.nn.Module) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), torch.device("cpu"))


def bare(model: torch.nn.Module) -> torch.nn.Module:
    return model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
