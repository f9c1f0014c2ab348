"""Delivering batches on a device."""

import copy
import dataclasses
from collections.abc import Mapping, MutableMapping
from typing import Any

import torch

DeviceSetting = torch.device | str | int | None


@dataclasses.dataclass
class Levels:
    """A batch of images on its way as 8-bit levels, a quarter of the size of the floats that they stand for."""

    levels: torch.Tensor
    values: torch.Tensor  # channels x 1 x 256

    def pin_memory(self) -> "Levels":
        return Levels(self.levels.pin_memory(), self.values)


def parse_device(device: DeviceSetting) -> torch.device | None:
    if device is None:
        return None
    parsed = torch.device(device)
    if parsed.type in ("cpu", "meta"):
        return parsed
    accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if (
        accelerator is None
        or accelerator.type != parsed.type
        or (parsed.index or 0) >= torch.accelerator.device_count()
    ):
        raise ValueError(f"device={device!r} is not available on this machine")
    return parsed


class Mover:
    """On CUDA, copies go on a stream of their own, beside the work that the training step has queued."""

    def __init__(self, device: torch.device, pinned: bool) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self._device, self._pinned = device, pinned
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._tables: dict[bytes, tuple[torch.Tensor, torch.Tensor]] = {}

    def __call__(self, batch: Any) -> Any:
        moved = self._move(batch)
        if self._stream is not None:
            torch.cuda.current_stream(self._device).wait_stream(self._stream)
        return moved

    def _move(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor | Levels):
            return self._send(value)
        if callable(getattr(value, "to", None)):
            return value.to(self._device)
        if isinstance(value, Mapping):
            items = {key: self._move(item) for key, item in value.items()}
            if not isinstance(value, MutableMapping):
                return items
            (clone := copy.copy(value)).update(items)
            return clone
        if isinstance(value, list | tuple):
            return (
                type(value)(*map(self._move, value))
                if hasattr(value, "_fields")
                else type(value)(map(self._move, value))
            )
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            record = copy.copy(value)
            for member in dataclasses.fields(value):
                object.__setattr__(record, member.name, self._move(getattr(value, member.name)))
            return record
        return value

    def _send(self, value: torch.Tensor | Levels) -> torch.Tensor:
        if isinstance(value, torch.Tensor) and (self._stream is None or not value.is_cpu or value.is_sparse):
            return value.to(self._device, non_blocking=self._pinned)
        if self._stream is None:
            return self._copy(value)
        with torch.cuda.stream(self._stream):
            tensor = self._copy(value)
        # Its memory belongs to our stream, and must not be reused while the caller's stream still works on it.
        tensor.record_stream(torch.cuda.current_stream(self._device))
        return tensor

    def _copy(self, value: torch.Tensor | Levels) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value.to(self._device, non_blocking=self._pinned)
        key = value.values.view(torch.uint8).numpy().tobytes()
        if key not in self._tables:
            starts = torch.arange(len(value.values), dtype=torch.int32, device="cpu") * value.values.shape[-1]
            self._tables[key] = value.values.reshape(-1).to(self._device), starts.view(-1, 1, 1).to(self._device)
        table, starts = self._tables[key]
        places = value.levels.to(self._device, non_blocking=self._pinned) + starts
        images = torch.empty(places.shape, dtype=table.dtype, device=self._device)
        torch.index_select(table, 0, places.view(-1), out=images.view(-1))
        return images
