"""Datasets whose images can be reached without calling their `__getitem__`.

A source keeps nothing of its dataset but a reference, so a changed list or label shows at once.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
import torchvision
from torchvision import datasets

from feedline.datasets.catalogued import Catalogued
from feedline.datasets.folder import DECODING, load_upright
from feedline.datasets.nesting import reads_like, within
from feedline.datasets.paths import Samples
from feedline.images.cache import Cache
from feedline.images.decode import Decoding, FilePath
from feedline.images.files import Files, Reading
from feedline.images.origin import LocalFiles
from feedline.images.picture import Pictures, from_stack
from feedline.images.reader import read_files
from feedline.kernels.layout import Bytes, Ints
from feedline.system.meter import Meter


@dataclass
class ImageSource:
    """A dataset of `(transform(Pillow image), target_transform(target))`."""

    dataset: Any
    has_files: ClassVar[bool] = False

    @property
    def channels(self) -> int:
        return 3

    @property
    def horizon(self) -> int:
        """How many of the coming samples it wants to hear of."""
        return 0

    def foresee(self, indices: Ints, reading: Reading, cache: Cache | None) -> None:
        """These will be asked for next, after those that were foreseen before."""

    def rest(self) -> None:
        """What was foreseen will not be asked for."""

    @property
    def shelf(self) -> Hashable:
        """Sources with the same one can read each other's keys."""
        return id(self.dataset)

    def keys(self, indices: Ints) -> Any:
        """An array of what `pictures` needs to find these samples."""
        return indices

    def pictures(self, keys: Any, reading: Reading, cache: Cache | None, meter: Meter) -> Iterator[Pictures]:
        raise NotImplementedError

    def targets(self, indices: Ints) -> list[Any]:
        raise NotImplementedError


class FolderSource(ImageSource):
    has_files = True
    decoding = Decoding()

    def paths(self, indices: Ints) -> list[FilePath]:
        samples = self.dataset.samples
        return [samples[index][0] for index in indices.tolist()]

    @property
    def shelf(self) -> Hashable:
        return self.decoding

    def keys(self, indices: Ints) -> Any:
        return np.fromiter(self.paths(indices), object, len(indices))

    def pictures(self, keys: Any, reading: Reading, cache: Cache | None, meter: Meter) -> Iterator[Pictures]:
        return read_files(Files(LocalFiles(keys.tolist()), self.decoding, cache, meter), reading)

    def targets(self, indices: Ints) -> list[Any]:
        samples = self.dataset.samples
        return [target for _, target in map(samples.__getitem__, indices.tolist())]


class OwnFolderSource(FolderSource):
    """feedline's `ImageFolder` and `ImageList`."""

    decoding = DECODING

    def paths(self, indices: Ints) -> list[FilePath]:
        samples = self.dataset.samples
        if isinstance(samples, Samples):
            return [*samples.paths_at(within(indices, len(samples)))]
        return super().paths(indices)

    def targets(self, indices: Ints) -> list[Any]:
        samples = self.dataset.samples
        return samples.targets_at(indices) if isinstance(samples, Samples) else super().targets(indices)


class ArraySource(ImageSource):
    """CIFAR's layout, which the other in-memory datasets vary."""

    @property
    def channels(self) -> int:
        return self.stack().shape[3]

    def stack(self) -> Bytes:
        """Count x height x width x channels."""
        return self.dataset.data

    def is_readable(self) -> bool:
        stack = self.stack()
        shaped = isinstance(stack, np.ndarray) and stack.ndim == 4 and stack.shape[3] == 3
        return shaped and _kernels_can_read(stack)

    def pictures(self, keys: Any, reading: Reading, cache: Cache | None, meter: Meter) -> Iterator[Pictures]:
        if not self.is_readable():
            raise TypeError("its data has been replaced by something else")
        stack = self.stack()
        yield from_stack(stack, within(keys, len(stack)))

    def labels(self) -> Any:
        return self.dataset.targets

    def targets(self, indices: Ints) -> list[Any]:
        return list(map(self.labels().__getitem__, indices.tolist()))

    def _whole_targets(self, indices: Ints) -> list[int]:
        labels = self.labels()
        is_array = isinstance(labels, np.ndarray | torch.Tensor) and labels.ndim == 1
        return list(map(int, np.asarray(labels)[indices].tolist() if is_array else ArraySource.targets(self, indices)))


def _kernels_can_read(stack: Bytes) -> bool:
    return stack.dtype == np.uint8 and stack.size > 0 and min(stack.strides) >= 0


class MnistSource(ArraySource):
    def stack(self) -> Bytes:
        return self.dataset.data.numpy()[..., None]

    def is_readable(self) -> bool:
        data = self.dataset.data
        shaped = isinstance(data, torch.Tensor) and data.ndim == 3 and data.is_cpu and data.dtype is torch.uint8
        return shaped and _kernels_can_read(self.stack())

    def targets(self, indices: Ints) -> list[Any]:
        return self._whole_targets(indices)


class QmnistSource(MnistSource):
    def targets(self, indices: Ints) -> list[Any]:
        rows = self.labels()[torch.from_numpy(indices)]
        return rows[:, 0].long().tolist() if self.dataset.compat else list(rows)


class PlanarSource(ArraySource):
    """SVHN and STL10."""

    def stack(self) -> Bytes:
        return np.moveaxis(self.dataset.data, 1, -1)

    def labels(self) -> Any:
        return self.dataset.labels

    def targets(self, indices: Ints) -> list[Any]:
        return [None] * len(indices) if self.labels() is None else self._whole_targets(indices)


_IN_MEMORY: dict[type, type[ArraySource]] = {
    datasets.CIFAR10: ArraySource,
    datasets.MNIST: MnistSource,
    datasets.QMNIST: QmnistSource,
    datasets.STL10: PlanarSource,
    datasets.SVHN: PlanarSource,
}


def is_torchvision_loader(loader: Any) -> bool:
    is_default = loader is datasets.folder.default_loader and torchvision.get_image_backend() == "PIL"
    return is_default or loader is datasets.folder.pil_loader


def _catalog_source(dataset: Any) -> ImageSource | None:
    from feedline.datasets.remote.source import CatalogSource

    stock = next(kind for kind in type(dataset).__mro__ if kind.__module__.startswith("feedline.datasets."))
    is_stock = all(getattr(type(dataset), name) is getattr(stock, name) for name in ("__getitem__", "__getitems__"))
    return CatalogSource(dataset) if is_stock else None


def source_of(dataset: Any) -> ImageSource | None:
    if isinstance(dataset, Catalogued) and dataset.catalog is not None:
        return _catalog_source(dataset)
    if reads_like(dataset, datasets.DatasetFolder):
        if dataset.loader is load_upright:
            return OwnFolderSource(dataset)
        return FolderSource(dataset) if is_torchvision_loader(dataset.loader) else None
    for stock, kind in _IN_MEMORY.items():
        if reads_like(dataset, stock) and (source := kind(dataset)).is_readable():
            return source
    return None
