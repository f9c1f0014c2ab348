"""Page-locked batches. They come from torch's host allocator, which knows when a `non_blocking` copy has finished."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from feedline.loader import torch_internals


class Pinner:
    """Works from any thread. A new thread would otherwise open a context on device 0."""

    def __init__(self) -> None:
        self._device = torch.accelerator.current_device_index()

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        torch.accelerator.set_device_index(self._device)
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def pin(self, batch: Any) -> Any:
        torch.accelerator.set_device_index(self._device)
        return torch_internals.pin(batch)


def pinner_if_possible() -> Pinner | None:
    accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if accelerator is not None and accelerator.type != "mps":
        return Pinner()
    reason = "it is not supported on MPS" if accelerator else "no accelerator is found"
    warnings.warn(f"'pin_memory' argument is set as true but {reason}, so batches are not pinned", stacklevel=4)
    return None
