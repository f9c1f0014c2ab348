"""Resuming under a `DistributedSampler`. One rank's state serves all, so nothing in it may depend on the rank."""

import random
from typing import Any

from feedline.datasets.nesting import length_of
from feedline.loader.engine import Delivery
from feedline.loader.resume.progress import History, Progress, batching_of, distributed_sampler_of
from feedline.loader.resume.state import State
from feedline.sampling.distributed import DistributedSampler
from feedline.sampling.order import Order, Turn, iterates_like
from feedline.sampling.shards import own_shuffle, reach_of


class ShardedProgress(Progress):
    def __init__(self, loader: Any, order: Order, history: History, runs_python_here: bool) -> None:
        super().__init__(loader, order, history, runs_python_here)
        self._sampler = sampler = distributed_sampler_of(loader)
        self._batches = loader.batch_sampler or loader.sampler
        # Ours can start anywhere in the order that the ranks share, however many they are.
        self._can_skip = order.sampler is sampler and iterates_like(sampler, DistributedSampler)
        self.batching = batching_of(loader, order) | {"the sampler's seed": sampler.seed, "shuffle": sampler.shuffle}
        if sampler.shuffle and own_shuffle(sampler.dataset, None):
            self.batching["the shuffle's reach, which buffer_size sets,"] = reach_of(sampler.dataset)
        if self._can_skip:
            del self.batching["batch_size"]
        else:
            self.batching["the number of ranks"] = sampler.num_replicas
        self._drops_last = getattr(self._batches, "drop_last", False) and self._batches is not sampler
        self._skipped = self._skipped_batches = 0
        self._epoch: int | None = None
        self._repeats: int | None = None
        self._before = history.sampler_epoch, history.repeats
        order.on_read = self._on_first_read

    def _on_first_read(self, turn: Turn) -> Turn:
        """Each rank's own generator is not in the state, so random parameters follow from the sampler's seed."""
        history, self._epoch = self._history, self._sampler.epoch
        self._repeats = self._repeats_of(self._epoch)
        history.sampler_epoch, history.repeats = self._epoch, self._repeats
        sources = self._sampler.seed, self._epoch, self._repeats, self._sampler.rank
        self.order.seed, self.order.on_read = random.Random(repr(sources)).getrandbits(63), None
        return turn._replace(seed=self.order.seed)

    def _repeats_of(self, epoch: int) -> int:
        """A sampler whose epoch is never set repeats its order, but the random parameters should still differ."""
        if self._repeats is not None:
            return self._repeats
        return self._history.repeats + 1 if self._history.sampler_epoch == epoch else 0

    def deliver(self, delivery: Delivery) -> None:
        self.batches = max(self.batches + 1, delivery.number + 1 if self._in_order else 0)

    def close(self) -> None:
        """A look at one batch, perhaps on one rank alone, must not move that rank on to another epoch."""
        glimpse = self.batches <= 1 and not self._is_finished() and self._epoch == self._sampler.epoch
        if glimpse and self._history.repeats == self._repeats:
            self._history.sampler_epoch, self._history.repeats = self._before
            self._sampler.set_epoch(self._epoch)

    def _shared_done(self) -> int:
        return self._skipped + (self.batches - self._skipped_batches) * self.order.per_turn * self._sampler.num_replicas

    def _is_finished(self) -> bool:
        if not self._can_skip:
            return self.ended or self.batches == length_of(self._batches)
        return self.ended or self._sampler.left_after(self._shared_done()) < (
            self.order.per_turn if self._drops_last else 1
        )

    def state(self, dataset: dict[str, Any]) -> State:
        epoch = (
            self._sampler.epoch + getattr(self._sampler, "epoch_is_spent", 0) if self._epoch is None else self._epoch
        )
        state = State(dataset, sampler_epoch=epoch, repeats=self._repeats_of(epoch), finished=self._is_finished())
        if not state.finished:
            state.batching, state.batches = self.batching, self.batches
            state.shared_done = self._shared_done() if self._can_skip else None
        return state

    def state_before_any_epoch(self, dataset: dict[str, Any]) -> State:
        return State(dataset)

    def resume(self, state: State) -> None:
        order, self.batches, self._repeats = self.order, state.batches, state.repeats
        self._sampler.set_epoch(state.sampler_epoch)
        self.worker_seed = random.Random(repr((state.sampler_epoch, state.batches, self._sampler.rank))).getrandbits(62)
        order.open()
        if state.shared_done is not None:
            self._sampler.skip, self._skipped, self._skipped_batches = (
                state.shared_done,
                state.shared_done,
                state.batches,
            )
            order.count_from(state.batches)
        for _ in range(state.batches - order.read):
            order.advance()
            order.take()
        order.advance()  # now, before anyone can set another epoch
        order.due -= 1

    def finish_saved_epoch(self, state: State) -> None:
        if state.sampler_epoch is None:
            return
        self._history.sampler_epoch, self._history.repeats = state.sampler_epoch, state.repeats
        # Lightning starts iterating before it sets the epoch. torch's sampler stays at 0 if nobody ever sets it.
        moves_on = isinstance(self._sampler, DistributedSampler) or state.sampler_epoch > 0
        self._sampler.set_epoch(state.sampler_epoch + moves_on)
