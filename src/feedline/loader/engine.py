"""What runs the work, and the simplest way to: in the calling thread, when a batch is asked for."""

from typing import Any, NamedTuple, Protocol

from feedline.loader.failures import Skipped
from feedline.loader.work.base import Batch, Site, Work
from feedline.loader.work.stream import StreamEnded
from feedline.sampling.order import Order


class Delivery(NamedTuple):
    data: Any
    indices: Any
    skipped: list[Skipped]
    number: int  # of its turn
    worker: int = 0
    stream_state: Any = None  # an IterableDataset's own, in a worker, just after this batch


class Engine(Protocol):
    def next(self) -> Delivery | None:
        """The next batch, or None at the end. After an error in one batch, it goes on with the following one."""

    def close(self) -> None: ...


class InlineEngine:
    def __init__(self, work: Work, order: Order, site: Site) -> None:
        self._work, self._order, self._site = work, order, site

    def next(self) -> Delivery | None:
        if (turn := self._order.take()) is None:
            return None
        batch = Batch(turn)
        self._site.meter.restart()
        try:
            return Delivery(self._work.make(batch, self._site), batch.indices, batch.skipped, turn.number)
        except StreamEnded:
            return None

    def close(self) -> None:
        pass
