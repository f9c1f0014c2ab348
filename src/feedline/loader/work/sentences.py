"""`TextDataset`: one padded gather for each batch."""

from collections.abc import Iterable
from typing import Any

from feedline.datasets.nesting import as_indices, locate
from feedline.loader.work.base import Batch, Piece, Site, Work
from feedline.loader.work.python import PythonWork


class SentenceWork(Work):
    runs_python = False

    def make(self, batch: Batch, site: Site) -> Any:
        return self.finish(batch, (), site)

    def finish(self, batch: Batch, pieces: Iterable[Piece], site: Site) -> Any:
        try:
            ((text, indices, _),) = locate(self.request.dataset, as_indices(batch.indices))
            tensors = text.batch(indices)
        except (LookupError, TypeError, ValueError):
            return PythonWork(self.request).make(batch, site)  # which names the index at fault
        site.meter.lap("gather")
        return tensors
