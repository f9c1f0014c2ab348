"""Making a loader again with other arguments."""

import inspect
from typing import Any

import torch
from torch.utils.data import IterableDataset

from feedline.loader.dataloader import DataLoader


def rebuilt(loader: Any, **changes: Any) -> Any:
    """A new loader like this one, torch's or feedline's. Arguments that the changes rule out are dropped."""
    kind = DataLoader if isinstance(loader, DataLoader) else torch.utils.data.DataLoader
    names = set(inspect.signature(kind.__init__).parameters) - {"self", "shuffle"}
    options = {name: getattr(loader, name) for name in names if hasattr(loader, name)}
    if loader.batch_size is not None or "sampler" in changes:
        options["batch_sampler"] = None
    if isinstance(loader.dataset, IterableDataset):
        options["sampler"] = None
    options |= changes
    if options["batch_sampler"] is not None:
        options |= {"sampler": None, "batch_size": 1, "drop_last": False}
    if not options["num_workers"]:
        options |= {"prefetch_factor": None, "persistent_workers": False, "multiprocessing_context": None, "timeout": 0}
    return kind(**options)
