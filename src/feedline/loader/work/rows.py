"""`TensorDataset`s that `gather.py` does not take: large batches, shared among threads, and joined datasets."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils.data import TensorDataset

from feedline.datasets.nesting import as_indices, locate, reads_like, within
from feedline.loader.work.base import Batch, Piece, Request, Site, Work
from feedline.loader.work.python import PythonWork

Fields = list[tuple[torch.Size, torch.dtype]]
_WORTH_THREADS = 1 << 20  # bytes in a batch


def row_fields(dataset: Any) -> Fields | None:
    """Each field's shape and dtype in one sample, if the dataset is a `TensorDataset` of ordinary tensors."""
    if not reads_like(dataset, TensorDataset):
        return None
    for tensor in dataset.tensors:
        ordinary = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout is torch.strided
        if not ordinary or tensor.requires_grad or tensor.is_quantized or tensor.is_nested:
            return None
    return [(tensor.shape[1:], tensor.dtype) for tensor in dataset.tensors]


def _row_bytes(fields: Fields) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in fields)


def repays_threads(fields: Fields, batch_size: int) -> bool:
    return _row_bytes(fields) * batch_size > _WORTH_THREADS


class RowWork(Work):
    runs_python = False
    writes_in_place = True

    def __init__(self, request: Request, fields: Fields) -> None:
        super().__init__(request)
        self._fields = fields
        self.sample_bytes, self.uses_threads = _row_bytes(fields), repays_threads(fields, request.batch_size)

    def prepare(self, pieces: Sequence[Piece], site: Site) -> None:
        for piece in pieces:
            targets = piece.batch.claim(self._fields, site.allocate)
            if piece.stop - piece.start < len(piece.batch):
                targets = [target[piece.start : piece.stop] for target in targets]
            indices = as_indices(piece.indices)
            for leaf, local, places in locate(self.request.dataset, indices):
                rows = torch.from_numpy(within(local, len(leaf)))
                for tensor, target in zip(leaf.tensors, targets, strict=True):
                    if len(local) == len(indices):
                        torch.index_select(tensor, 0, rows, out=target)
                    else:
                        target[torch.from_numpy(places)] = tensor[rows]
            piece.prepared = True
        site.meter.lap("gather")

    def finish(self, batch: Batch, pieces: Iterable[Piece], site: Site) -> Any:
        prepared = [piece.prepared for piece in pieces]
        return list(batch.tensors) if prepared and all(prepared) else PythonWork(self.request).make(batch, site)
