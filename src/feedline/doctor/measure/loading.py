"""Experiments on a loader, each made on a copy so that its own epochs and workers are untouched."""

import copy
import functools
import itertools
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from feedline.doctor.measure.anatomy import Array, as_array, digest, fields
from feedline.loader.rebuilding import rebuilt
from feedline.system.generators import GLOBALS, generators_within, seed_each, state_of

_MOST_INDICES, _PATIENCE = 200_000, 60


def stand_in_for(loader: Any, **changes: Any) -> Any:
    """A loader like this one. The copies of its samplers keep their own count of epochs."""
    twin = copy.copy(loader)
    vars(twin).update(sampler=_detached(loader.sampler), batch_sampler=_detached(loader.batch_sampler), _iterator=None)
    return rebuilt(twin, **changes)


def _detached(sampler: Any) -> Any:
    sampler = copy.copy(sampler)
    if "sampler" in getattr(sampler, "__dict__", ()):
        sampler.sampler = _detached(sampler.sampler)
    return sampler


def nested_samplers(loader: Any) -> Iterator[Any]:
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


@dataclass
class Order:
    indices: Array  # of one epoch, or of its beginning
    batch_sizes: Array
    complete: bool
    repeats: bool  # whether the next epoch has the same order


def measure_order(loader: Any) -> Order | None:
    """None for a sampler whose keys are not indices, or that reading would use up."""
    if any(isinstance(sampler, Iterator) for sampler in nested_samplers(loader)):
        return None
    sampler, epochs = _detached(next(nested_samplers(loader))), []
    for epoch in range(2):
        inner = sampler
        while inner is not None and not hasattr(inner, "set_epoch"):
            inner = getattr(inner, "sampler", None)
        if inner is not None:
            inner.set_epoch(epoch)
        most = _MOST_INDICES // (loader.batch_size or 32) + 1
        epochs.append([np.atleast_1d(np.asarray(batch)) for batch in itertools.islice(sampler, most)])
    if not epochs[0] or any(batch.dtype.kind not in "iu" or batch.ndim != 1 for batch in epochs[0]):
        return None
    first, second = (np.concatenate(batches) for batches in epochs)
    return Order(first, np.array(list(map(len, epochs[0]))), len(epochs[0]) < most, np.array_equal(first, second))


@dataclass
class Draw:
    """What one worker made, and where its generators stood afterwards."""

    checksum: int
    states: list[tuple[str, int]]


def _report_draw(sample: Any) -> tuple[int, int, list[tuple[str, int]]]:
    info = torch.utils.data.get_worker_info()
    assert info is not None
    named = [
        (getattr(each, "__name__", None) or _name_of(each), each) for each in generators_within(info.dataset).values()
    ]
    return info.id, digest(sample), [(name, _state_checksum(generator)) for name, generator in named]


def _state_checksum(generator: Any) -> int:
    state = state_of(generator)
    with np.printoptions(threshold=2**20):
        return zlib.crc32(state.numpy().tobytes() if isinstance(state, torch.Tensor) else repr(state).encode())


def _name_of(generator: Any) -> str:
    return f"{type(generator).__module__.partition('.')[0]}.{type(generator).__name__}"


def _seed_alike(users_own: Any, worker: int) -> None:
    if users_own:
        users_own(worker)
    seed_each(GLOBALS.values(), 0)


def draws_of_two_workers(loader: Any, count: int, index: int = 0, alike: bool = False) -> list[list[Draw]]:
    """Real workers, started as the loader starts its own, each make `count` samples: of the stream, or of one index."""
    changes: dict[str, Any] = {"num_workers": 2, "batch_size": None, "drop_last": False, "collate_fn": _report_draw}
    changes |= {"persistent_workers": False, "pin_memory": False, "timeout": _PATIENCE}
    if not isinstance(loader.dataset, IterableDataset):
        changes["sampler"] = [index] * (2 * count)
    if alike:
        changes["worker_init_fn"] = functools.partial(_seed_alike, loader.worker_init_fn)
    draws: list[list[Draw]] = [[], []]
    for worker, checksum, states in itertools.islice(stand_in_for(loader, **changes), 2 * count):
        draws[worker].append(Draw(checksum, states))
    return draws


def bytes_of(sample: Any) -> int:
    arrays = (as_array(leaf) for _, leaf in fields(sample))
    return sum(array.nbytes for array in arrays if array is not None)


def bytes_of_objects(value: Any, depth: int = 4, with_arrays: bool = False) -> int:
    """About the size of the Python objects in a list or dict. A forked worker copies those as it reads them."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.nbytes * with_arrays
    if hasattr(value, "getbands"):
        return value.width * value.height * len(value.getbands()) * with_arrays
    members = value.values() if isinstance(value, dict) else value
    if not depth or not isinstance(value, list | tuple | dict | set) or not members:
        return sys.getsizeof(value)
    few = list(itertools.islice(members, 16))
    return sys.getsizeof(value) + len(members) * sum(bytes_of_objects(m, depth - 1, with_arrays) for m in few) // len(
        few
    )
