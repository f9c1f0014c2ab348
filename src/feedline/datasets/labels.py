"""The labels, paths and columns of any dataset, without loading its samples where it lists them."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

from feedline.datasets.nesting import leaves, locate, reads_like
from feedline.kernels.layout import Ints
from feedline.system.generators import undisturbed

_QUANTILES = 10


def gather(dataset: Any, read: Callable[[Any, Ints], Any]) -> Any:
    """One array from `read(leaf, indices)` for each dataset behind any `Subset` and `ConcatDataset`; None if one is."""
    pieces, places = [], []
    for leaf, indices, own in locate(dataset, np.arange(len(dataset))):
        pieces.append(read(leaf, indices))
        places.append(own)
    if not pieces or any(piece is None for piece in pieces):
        return None
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)[np.concatenate(places).argsort()]


def labels_of(dataset: Any) -> Any:
    """An array with each sample's label, or None where targets are something else, such as masks."""
    return gather(dataset, _leaf_labels)


def _leaf_labels(leaf: Any, indices: Ints) -> Any:
    listed: list[Any] = [getattr(leaf, name, None) for name in ("targets", "labels", "_labels")]
    if reads_like(leaf, TensorDataset) and len(leaf.tensors) > 1:
        listed.append(leaf.tensors[-1])
    for labels in listed:
        fits = hasattr(labels, "__len__") and len(labels) == len(leaf)
        if fits and (array := _as_labels(labels)) is not None and (array.dtype.kind != "U" or _has_label(leaf)):
            return array[indices]
    if not _has_label(leaf):
        return None
    with undisturbed():
        return _as_labels([_label_in(leaf[index]) for index in indices.tolist()])


def _as_labels(labels: Any) -> Any:
    try:
        array = labels.numpy(force=True) if isinstance(labels, torch.Tensor) else np.asarray(labels)
    except (TypeError, ValueError):
        return None
    if array.dtype == object and all(isinstance(label, str) for label in array.flat):
        array = array.astype(str)
    return array if array.dtype.kind in "biufU" and array.ndim in (1, 2) else None


def _label_in(sample: Any) -> Any:
    if hasattr(sample, "keys"):
        return next((sample[key] for key in ("label", "labels", "target") if key in sample), None)
    return sample[1] if isinstance(sample, tuple | list) and len(sample) > 1 else None


def _has_label(leaf: Any) -> bool:
    with undisturbed():
        label = _label_in(leaf[0])
    return isinstance(label, Number | str) or getattr(label, "ndim", None) == 0


def codes_of(values: Any) -> Ints:
    """Equal values get the same number, from 0 without gaps, in sorted order."""
    values = np.asarray(values)
    if values.dtype.kind in "iu" and (least := int(values.min())) + 2 * len(values) > int(values.max()):
        shifted = values.astype(np.int64) - least
        return ((np.bincount(shifted) > 0).cumsum() - 1)[shifted]
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]


def strata_of(labels: Any) -> Ints:
    """What should be spread evenly: a sample's class, the rarest of its several labels, or its number's decile."""
    if labels.ndim == 2 and (labels.dtype == bool or ((labels == 0) | (labels == 1)).all()):
        strata = np.full(len(labels), -1)
        for column in np.argsort(-labels.sum(axis=0, dtype=np.int64), kind="stable"):
            strata[labels[:, column] != 0] = column
        return codes_of(strata)
    labels = labels[:, 0] if labels.ndim == 2 else labels
    if labels.dtype.kind == "f" and len(np.unique(labels)) > _QUANTILES:
        labels = np.searchsorted(np.nanquantile(labels, np.arange(1, _QUANTILES) / _QUANTILES), labels)
    return codes_of(labels)


def paths_of(dataset: Any) -> Any:
    """An array with each sample's file, or None."""

    def read(leaf: Any, indices: Ints) -> Any:
        if not (hasattr(leaf, "class_to_idx") and hasattr(leaf, "samples")):
            return None
        return np.array([leaf.samples[index][0] for index in indices.tolist()], object)

    return gather(dataset, read)


def column_of(dataset: Any, name: str) -> Any:
    """An array with each sample's cell in a column of the file that the dataset was read from."""
    for leaf in leaves(dataset):
        if not hasattr(leaf, "sheet") or len(leaf.sheet) != len(leaf):
            raise ValueError(f"{type(leaf).__name__} has no row of cells for each sample, so no column {name!r}")

    def read(leaf: Any, indices: Ints) -> Any:
        return leaf.sheet.columns[leaf.sheet.place(name)].take(indices).to_numpy(zero_copy_only=False)

    return gather(dataset, read)
