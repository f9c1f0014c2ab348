"""Resuming a map dataset: the sampler is run again from where its generators were, and nothing is loaded twice."""

import contextlib
from collections.abc import Iterator
from typing import Any

from feedline.datasets.nesting import length_of
from feedline.loader.engine import Delivery
from feedline.loader.failures import plain_indices
from feedline.loader.resume.progress import History, Progress, batching_of, samplers_of
from feedline.loader.resume.state import State, checksum
from feedline.sampling.order import Order, Turn, is_stock
from feedline.sampling.randomness import Randomness, States, from_text, to_text
from feedline.system.generators import GLOBALS, undisturbed

_OPENING = "opening "  # before a name in a state: as it was when the sampler was opened, which may itself draw


class SampledProgress(Progress):
    def __init__(self, loader: Any, order: Order, history: History, runs_python_here: bool) -> None:
        super().__init__(loader, order, history, runs_python_here)
        self._samplers, self.batching = samplers_of(loader), batching_of(loader, order)
        own = [sampler for sampler in self._samplers if not is_stock(sampler) and hasattr(sampler, "__dict__")]
        generators = [loader.generator, *(getattr(sampler, "generator", None) for sampler in self._samplers)]
        self._randomness = Randomness.within(*generators, *own, rememberers=own)
        if not own and not runs_python_here:  # Stock samplers never draw from these, and their states are slow to read.
            del self._randomness.generators["numpy"], self._randomness.generators["python"]
        self._all_at_start: States = {}
        self._at_start: States = {}  # of whatever the sampler's first steps changed, or earlier epochs
        self._missing: set[int] = set()
        self._undelivered: dict[int, Any] = {}  # from a sampler that draws as it goes
        self._first: Any = None
        self._epoch = self._sampler_epoch()

    def _sampler_epoch(self) -> int | None:
        epochs = (getattr(sampler, "epoch", None) for sampler in self._samplers if hasattr(sampler, "set_epoch"))
        return next((epoch for epoch in epochs if isinstance(epoch, int)), None)

    def _set_sampler_epoch(self, epoch: int | None) -> None:
        for sampler in self._samplers:
            if epoch is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    @contextlib.contextmanager
    def _noting_changes(self, prefix: str) -> Iterator[None]:
        before = self._all_at_start = self._randomness.states()
        self._history.note({name: state for name, state in before.items() if name not in GLOBALS})
        yield
        after = self._randomness.states()
        used = self._history.changing | {name for name in after if after[name] != before.get(name)}
        self._at_start |= {prefix + name: before[name] for name in used & before.keys()}

    def _open(self) -> None:
        if self.order.draws_when_opened:
            with self._noting_changes(_OPENING):
                self.order.open()
        else:
            self.order.open()

    def advance(self, count: int = 1) -> None:
        if self.order.due == 0:
            self.order.on_read, self._epoch = self._on_read, self._sampler_epoch()
            with self._noting_changes(""):
                self.order.advance(1)
            count -= 1
        self.order.advance(count)

    def _on_read(self, turn: Turn) -> Turn:
        self._first = turn.indices if turn.number == 0 else self._first
        if self.order.reads_ahead:
            self.order.on_read = None
        else:
            self._undelivered[turn.number] = turn.indices
        return turn

    def deliver(self, delivery: Delivery) -> None:
        if not self._in_order:
            self._missing = (self._missing | set(range(self.batches, delivery.number))) - {delivery.number}
        self.batches = max(self.batches, delivery.number + 1)
        self._undelivered.pop(delivery.number, None)

    def state(self, dataset: dict[str, Any]) -> State:
        order, length = self.order, length_of(self._samplers[0])
        finished = self.ended or (self.batches == length and not self._missing)
        now = self._randomness.states()
        self._history.note({name: state for name, state in now.items() if name not in GLOBALS})
        kept = {name for name in now if name in self._history.changing or name.startswith("generator")}
        state = State(dataset, sampler_epoch=self._epoch, finished=finished)
        if not (finished and order.is_exhausted):
            state.batching, state.seed, state.read = self.batching, order.seed, order.due
            state.batches, state.missing = self.batches, sorted(self._missing)
            state.at_start = to_text(self._at_start)
            state.witness = checksum(plain_indices(self._first)) if self._first is not None else None
            state.read_ahead = [[number, plain_indices(indices)] for number, indices in self._undelivered.items()]
        if not finished and (self._runs_python_here or not order.reads_ahead):
            kept |= self._globals_in_use(now, self._all_at_start)
        state.now = to_text({name: now[name] for name in kept})
        return state

    def resume(self, state: State) -> None:
        order, at_start = self.order, from_text(state.at_start)
        self._at_start, self.batches, self._missing = dict(at_start), state.batches, set(state.missing)
        self._history.changing |= {name for name in (*at_start, *state.now) if "." in name}
        order.seed = self.worker_seed = state.seed
        self._set_sampler_epoch(state.sampler_epoch)
        self._epoch = state.sampler_epoch
        with undisturbed():
            opening = {
                name.removeprefix(_OPENING): at_start.pop(name) for name in list(at_start) if name.startswith(_OPENING)
            }
            self._randomness.restore(opening)
            order.open()
            self._randomness.restore(at_start)
            self._replay(state)
        self._randomness.restore(from_text(state.now))
        self.may_be_over = length_of(self._samplers[0]) is None

    def _replay(self, state: State) -> None:
        order, read_ahead, left = self.order, dict(state.read_ahead), []
        order.on_read = self._on_read
        for number in range(max(state.read, state.batches)):
            order.advance()
            if (turn := order.take()) is None:
                break
            if number == 0 and state.witness != checksum(plain_indices(turn.indices)):
                raise ValueError(
                    f"{self.batching['the sampler']} does not give the order that it gave before the state was saved. "
                    "It needs the same arguments, and to draw from a generator that it holds or from a global one"
                )
            self._undelivered.pop(number, None)
            if number >= state.batches or number in self._missing:
                left.append(turn._replace(indices=read_ahead.get(number, turn.indices)))
        self._undelivered = {turn.number: turn.indices for turn in left if turn.number in read_ahead}
        order.put_back(left)
        order.due = max(min(state.read, state.batches + self._lead), state.batches)

    def finish_saved_epoch(self, state: State) -> None:
        if state.read:  # The loop would have asked once more, and the sampler may do something then.
            self.resume(state)
            self.order.advance(state.read + 1)
        else:
            self._history.changing |= {name for name in state.now if "." in name}
            self._set_sampler_epoch(state.sampler_epoch)
            self._randomness.restore(from_text(state.now))
