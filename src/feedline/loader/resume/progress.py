"""How far an epoch has come, for each way in which its order can be decided.

A progress starts the epoch, from the beginning or from a state, and is told of each batch that the user gets.
"""

from typing import Any

import torch

from feedline.loader.engine import Delivery
from feedline.loader.resume.state import State
from feedline.sampling.order import Order
from feedline.sampling.randomness import States
from feedline.system.generators import GLOBALS, draw_seed


class History:
    """What outlasts an epoch."""

    def __init__(self) -> None:
        self.first_seen: States | None = None
        self.changing: set[str] = set()  # the generators and attributes that have ever changed
        self.sampler_epoch: int | None = None
        self.repeats = 0

    def note(self, states: States) -> None:
        self.first_seen = states if self.first_seen is None else self.first_seen
        self.changing |= {name for name, state in states.items() if self.first_seen.get(name) != state}


def samplers_of(loader: Any) -> list[Any]:
    """The batch sampler and the sampler, the outermost first."""
    inner = getattr(loader.batch_sampler, "sampler", None)
    found = [sampler for sampler in (loader.batch_sampler, inner, loader.sampler) if sampler is not None]
    return list({id(sampler): sampler for sampler in found}.values())


def distributed_sampler_of(loader: Any) -> Any:
    return next((s for s in samplers_of(loader) if isinstance(s, torch.utils.data.DistributedSampler)), None)


def batching_of(loader: Any, order: Order) -> dict[str, Any]:
    return {"the sampler": type(order.sampler).__name__, "batch_size": order.per_turn, "drop_last": loader.drop_last}


class Progress:
    """It holds no reference to the loader, which holds it."""

    def __init__(self, loader: Any, order: Order, history: History, runs_python_here: bool) -> None:
        self.order, self._history, self._runs_python_here = order, history, runs_python_here
        self._generator = loader.generator
        self._lead = loader.num_workers * (loader.prefetch_factor or 0)
        self._in_order = getattr(loader, "in_order", True)
        self.batching: dict[str, Any] = {}
        self.worker_seed = 0
        self.batches = 0
        self.ended = False
        self.may_be_over = False  # It was resumed from a state that could not tell whether anything is left.

    def begin(self) -> None:
        """Open the sampler and draw the seed, in the order in which torch's own iterator does."""
        self._open()
        self.order.seed = self.worker_seed = draw_seed(self._generator)
        if self._lead:
            self._open()  # torch does this twice when it has workers.

    def _open(self) -> None:
        self.order.open()

    def resume(self, state: State) -> None:
        raise NotImplementedError

    def finish_saved_epoch(self, state: State) -> None:
        """Leave the sampler and the generators as the end of that epoch did."""
        raise NotImplementedError

    def started(self) -> None:
        """The engine is running."""

    def read_lead(self) -> None:
        if self._lead:
            self.advance(max(self.batches + self._lead - self.order.due, 0))

    def advance(self, count: int = 1) -> None:
        self.order.advance(count)

    def deliver(self, delivery: Delivery) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The iterator is gone."""

    def state(self, dataset: dict[str, Any]) -> State:
        raise NotImplementedError

    def state_before_any_epoch(self, dataset: dict[str, Any]) -> State:
        self.ended = True
        return self.state(dataset)

    def _globals_in_use(self, now: States, at_start: States) -> set[str]:
        """Python code in the calling thread may draw from these, which makes them part of where we are."""
        return {name for name in GLOBALS.keys() & now.keys() if not self.batches or now[name] != at_start.get(name)}
