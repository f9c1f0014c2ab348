"""Every use of a private torch module, in one place. The tests hold each against torch's own loader."""

from typing import Any

import torch
from torch.utils.data._utils import collate as _collate
from torch.utils.data._utils import pin_memory as _pin_memory
from torch.utils.data._utils import worker as _worker

# torch documents these two as the way to extend `default_collate`.
collate_with = _collate.collate
COLLATE_FUNCTIONS = _collate.default_collate_fn_map

pin = _pin_memory.pin_memory


def stack_privately(tensors: Any, *, collate_fn_map: Any = None) -> Any:
    """What torch's collate function for tensors does outside a worker."""
    if tensors[0].is_nested or tensors[0].layout is not torch.strided:
        return _collate.collate_tensor_fn(tensors)  # It refuses them, and says why.
    return torch.stack(tensors)


def is_stock_collate_function(function: Any) -> bool:
    return function is stack_privately or getattr(function, "__module__", None) == _collate.__name__


def untyped(storage: torch.TypedStorage) -> torch.UntypedStorage:
    """Its public methods all warn that it is deprecated."""
    return storage._untyped_storage


def set_worker_info(number: int, count: int, seed: int, dataset: Any) -> None:
    """Make `torch.utils.data.get_worker_info()` answer in this process. There is no public way to."""
    _worker._worker_info = _worker.WorkerInfo(id=number, num_workers=count, seed=seed, dataset=dataset)
