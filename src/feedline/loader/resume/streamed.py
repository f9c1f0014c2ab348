"""Resuming an `IterableDataset`: through its own `state_dict` if it has one, else by reading it again."""

from typing import Any

from feedline.loader.engine import Delivery
from feedline.loader.resume.progress import History, Progress
from feedline.loader.resume.state import State
from feedline.loader.work.stream import StreamPlace, own_state
from feedline.sampling.order import Order
from feedline.sampling.randomness import Randomness, States, from_text, to_text
from feedline.system.generators import GLOBALS


class StreamProgress(Progress):
    def __init__(self, loader: Any, order: Order, history: History, runs_python_here: bool) -> None:
        super().__init__(loader, order, history, runs_python_here)
        self.batching = {"batch_size": loader.batch_size, "num_workers": loader.num_workers}
        self._dataset, self._is_here = loader.dataset, loader.num_workers == 0
        self._randomness = Randomness.within(loader.generator, *[loader.dataset] * self._is_here)
        self._at_start: States = {}
        self._now: States = {}
        self.places = [StreamPlace() for _ in range(loader.num_workers or 1)]
        self.next_worker = 0

    def begin(self) -> None:
        super().begin()
        self._at_start = self._randomness.states() if self._is_here else {}

    def advance(self, count: int = 1) -> None:
        self.order.advance(count if self._is_here else 0)

    def deliver(self, delivery: Delivery) -> None:
        self.batches += 1
        ended = len(delivery.indices) < (self.batching["batch_size"] or 1)
        self.places[delivery.worker] = StreamPlace(delivery.number + 1, delivery.stream_state, ended)
        self.next_worker = (delivery.worker + 1) % len(self.places)

    def state(self, dataset: dict[str, Any]) -> State:
        now = self._randomness.states()
        kept = {name for name in now if name not in GLOBALS}
        state = State(dataset, finished=self.ended)
        if not self.ended:
            kept |= self._globals_in_use(now, self._at_start) if self._is_here else set()
            state.batching, state.batches, state.seed = self.batching, self.batches, self.worker_seed
            state.streams, state.next_worker = [place._asdict() for place in self.places], self.next_worker
            state.at_start = to_text({name: self._at_start[name] for name in kept & self._at_start.keys()})
        if self._is_here and (own := own_state(self._dataset)) is not None:
            state.streams = [self.places[0]._replace(state=own)._asdict()]
        state.now = to_text({name: now[name] for name in kept})
        return state

    def resume(self, state: State) -> None:
        self.order.seed = self.worker_seed = state.seed
        self.batches, self.next_worker, self.may_be_over = state.batches, state.next_worker, True
        self.places = [StreamPlace(**place) for place in state.streams]
        self._at_start, self._now = from_text(state.at_start), from_text(state.now)
        self._randomness.restore(self._at_start)
        self.order.open()
        for _ in range(state.batches * self._is_here):
            self.order.advance()
            self.order.take()

    def started(self) -> None:
        self._randomness.restore(self._now)

    def finish_saved_epoch(self, state: State) -> None:
        self._randomness.restore(from_text(state.now))
        if state.streams and self._is_here:
            self._dataset.load_state_dict(state.streams[0]["state"])
