"""An `IterableDataset`, which decides for itself what comes next."""

import copy
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.loader.work.base import Batch, Site, named
from feedline.loader.work.python import StandInWork


class StreamEnded(Exception):
    """There is no further batch."""


class StreamPlace(NamedTuple):
    batches: int = 0
    state: Any = None  # the dataset's own, if it keeps one
    ended: bool = False  # Its own state may then be that of the next pass.


def own_state(dataset: Any) -> Any:
    keeps_state = hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")
    return copy.deepcopy(dataset.state_dict()) if keeps_state else None


class StreamWork(StandInWork):
    """One pass over the dataset. The turns that it is given only count the batches."""

    _samples: Iterator[Any] | None = None

    def open(self, site: Site, place: StreamPlace) -> None:
        dataset = self.request.dataset
        if place.state is not None:
            dataset.load_state_dict(place.state)
        if place.ended and place.state is not None:
            return
        with self.fetching(site):
            self._samples = iter(dataset)
            if place.state is None:
                deque(itertools.islice(self._samples, place.batches * self.request.batch_size), maxlen=0)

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
