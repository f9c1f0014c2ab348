"""An `IterableDataset`, which decides for itself what comes next."""

from collections.abc import Iterator
from typing import Any

from feedline.loader.work.base import Batch, Site, named
from feedline.loader.work.python import StandInWork


class StreamEnded(Exception):
    """There is no further batch."""


class StreamWork(StandInWork):
    """One pass over the dataset. The turns that it is given only count the batches."""

    _samples: Iterator[Any] | None = None

    def open(self, site: Site) -> None:
        with self.fetching(site):
            self._samples = iter(self.request.dataset)

    def make(self, batch: Batch, site: Site) -> Any:
        if self._samples is None:
            raise StreamEnded
        stream, progress = self._samples, site.progress
        samples: list[Any] = []
        keep = None
        with self.fetching(site):
            try:
                for progress[0] in range(len(batch)):
                    sample = next(stream)
                    keep = keep or self.keeper(samples, sample, batch, site)
                    keep(sample)
                    del sample
            except StopIteration:
                self._samples = None
            except Exception as error:
                raise named(error, self.name(batch, len(samples)))  # noqa: B904 - it is the same error
        if not samples or (self.request.drop_last and len(samples) < len(batch)):
            raise StreamEnded
        batch.indices = batch.indices[: len(samples)]
        return self.collate(batch, samples, site)

    def name(self, batch: Batch, offset: int) -> str:
        return f"sample {batch.indices[offset]} of the stream"
