"""Seeing through `Subset` and `ConcatDataset` to the datasets that hold the samples."""

import os
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from feedline.kernels.layout import Ints


def reads_like(dataset: Any, stock: Any) -> bool:
    """Whether the dataset fetches its samples with the very code of this class."""
    same_item = getattr(type(dataset), "__getitem__", None) is stock.__getitem__
    batched = getattr(dataset, "__getitems__", None) if same_item else None
    return same_item and getattr(batched, "__func__", batched) is getattr(stock, "__getitems__", None)


def parts(dataset: Any) -> list[Any]:
    """The datasets that a stock wrapper refers to; none for any other dataset."""
    if reads_like(dataset, Subset):
        return [dataset.dataset]
    return list(dataset.datasets) if reads_like(dataset, ConcatDataset) else []


def walk(dataset: Any) -> Iterator[Any]:
    yield dataset
    for part in parts(dataset):
        yield from walk(part)


def leaves(dataset: Any) -> list[Any]:
    return list({id(node): node for node in walk(dataset) if not parts(node)}.values())


def length_of(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


def as_indices(indices: Any) -> Ints:
    found = np.asarray(indices)
    if found.ndim != 1 or found.dtype.kind not in "iu":
        raise TypeError("these are not whole-number indices")
    return found.astype(np.int64, copy=False)


def within(indices: Ints, length: int) -> Ints:
    """The indices with negative ones counted from the end, as Python does."""
    if indices.view(np.uint64).max() < length:
        return indices
    if indices.min() < -length or indices.max() >= length:
        raise IndexError(f"index out of range for {length} samples")
    return indices % length


def locate(dataset: Any, indices: Ints, places: Ints | None = None) -> Iterator[tuple[Any, Ints, Ints]]:
    """Each leaf that has some of these samples, their indices in it, and their places among `indices`."""
    places = np.arange(len(indices)) if places is None else places
    if reads_like(dataset, Subset):
        chosen = dataset.indices
        is_array = isinstance(chosen, np.ndarray | torch.Tensor | array)
        inner = np.asarray(chosen)[indices] if is_array else [chosen[index] for index in indices.tolist()]
        yield from locate(dataset.dataset, as_indices(inner), places)
    elif reads_like(dataset, ConcatDataset):
        starts = np.array([0, *dataset.cumulative_sizes])
        indices = within(indices, len(dataset))
        owners = np.searchsorted(starts, indices, side="right") - 1
        for owner in sorted(set(owners.tolist())):
            own = owners == owner
            yield from locate(dataset.datasets[owner], indices[own] - starts[owner], places[own])
    else:
        yield dataset, indices, places


def path_of(dataset: Any, index: Any) -> str | None:
    """The file behind a sample, where the dataset lists (path, label) pairs as torchvision's folders do."""
    try:
        leaf, (local,), _ = next(locate(dataset, as_indices([index])))
        is_folder = hasattr(leaf, "class_to_idx") and len(leaf.samples) == len(leaf)
        return os.fsdecode(leaf.samples[local][0]) if is_folder else None
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
