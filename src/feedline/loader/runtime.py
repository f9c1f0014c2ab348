"""What a loader keeps from one epoch to the next, and how it starts each one's engine."""

import itertools
import multiprocessing
import os
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset

from feedline.loader.buffers import BufferPool
from feedline.loader.caching import CacheKeeper, wish_for
from feedline.loader.compiled import unwrap
from feedline.loader.engine import Engine, InlineEngine
from feedline.loader.failures import SkipLog
from feedline.loader.pinning import Pinner
from feedline.loader.stats import Tally
from feedline.loader.threads import Pace, ThreadEngine
from feedline.loader.work.base import Request, Site, Work
from feedline.loader.work.python import StandInWork
from feedline.loader.work.stream import StreamWork
from feedline.loader.workers.engine import MapEngine, StreamEngine, Terms
from feedline.loader.workers.pool import Pool
from feedline.loader.workers.protocol import Assignment
from feedline.loader.workers.seeding import has_own_generator
from feedline.loader.workers.shipping import fingerprint
from feedline.loader.workers.slots import SlotStore
from feedline.sampling.order import Order
from feedline.system.meter import Meter
from feedline.system.resources import usable_cores

if TYPE_CHECKING:
    from feedline.loader.dataloader import DataLoader

_BATCHES_AHEAD = 2


def request_of(loader: "DataLoader[Any]") -> Request:
    batched, skips = loader.batch_sampler is not None, loader.on_error == "skip"
    size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    size = size if isinstance(size, int) else 1
    return Request(unwrap(loader.dataset), loader.collate_fn, batched, skips, size, loader.drop_last)


def order_of(loader: "DataLoader[Any]") -> Order:
    if isinstance(loader.dataset, IterableDataset):
        size = loader.batch_size or 1
        return Order((range(start, start + size) for start in itertools.count(0, size)), batched=True)
    batched = loader.batch_sampler is not None
    return Order(loader.batch_sampler if batched else loader.sampler, batched, loader.on_error == "skip")  # type: ignore[arg-type]


def needs_processes(loader: "DataLoader[Any]", work: Work) -> bool:
    """Only a process can run `worker_init_fn`, or be stopped when it times out."""
    return loader.num_workers > 0 and (work.runs_python or loader.worker_init_fn is not None or loader.timeout > 0)


def thread_count(loader: "DataLoader[Any]") -> int:
    return loader.threads or usable_cores()


def context_of(loader: "DataLoader[Any]") -> Any:
    if loader.multiprocessing_context is not None:
        return loader.multiprocessing_context
    # Asking for the default context itself would fix the start method for the whole program.
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return torch.multiprocessing.get_context(method)


class Runtime:
    def __init__(self, dataset: Any) -> None:
        self.owner = os.getpid()
        self.caches = CacheKeeper(dataset)
        self.skips = SkipLog()
        self.tally = Tally()
        self.last_indices: Any = None
        self._buffers, self._slots, self._pace = BufferPool(), SlotStore(), Pace()
        self._persistent: Pool | None = None
        self._persistent_for: object = None

    def begin_epoch(self, loader: "DataLoader[Any]", work: Work) -> None:
        last, self.tally = self.tally, Tally()
        if loader.persistent_workers:
            # A Python dataset stays as the workers have it, as in torch. One that we read must not go stale.
            state = (
                None if isinstance(work, StandInWork) else needs_processes(loader, work) and fingerprint(loader.dataset)
            )
            purpose = state, loader.num_workers, loader.cache, loader.cache_dir, loader.on_error, loader.collate_fn
            if purpose != self._persistent_for or not needs_processes(loader, work):
                self._persistent = None
            self._persistent_for = purpose
        if self._persistent is None or not self._persistent.usable:
            self._persistent = None
            wish = wish_for(loader.cache, loader.cache_dir, loader.num_workers > 0, work.prefixes)
            self.caches.begin_epoch(wish, last.meter, last.samples)
        work.load_kernels(self.caches.current)

    def local_engine(self, loader: "DataLoader[Any]", work: Work, order: Order, pinner: Pinner | None) -> Engine:
        site = Site(pinner.allocate if pinner else self._buffers.allocate, self.caches.cache, self.tally.meter)
        if isinstance(work, StreamWork):
            work.open(site)
        if not work.uses_threads:
            return InlineEngine(work, order, site)
        ahead = loader.prefetch_factor or _BATCHES_AHEAD
        engine = ThreadEngine(work, order, site, thread_count(loader), ahead, self._pace)
        engine.top_up()
        return engine

    def process_engine(
        self, loader: "DataLoader[Any]", work: Work, order: Order, seed: int, pinner: Pinner | None, meter: Meter
    ) -> Engine:
        request, is_stream = work.request, isinstance(work, StreamWork)
        as_in_torch = is_stream or loader.worker_init_fn is not None
        pool = self._persistent
        if pool is None:
            assignment = Assignment(
                request, self.caches.cache(), loader.worker_init_fn, loader.num_workers, seed, not as_in_torch
            )
            pool = Pool(assignment, context_of(loader), self._slots)
            self._persistent = pool if loader.persistent_workers else None
        in_order = getattr(loader, "in_order", True)
        takes_turns = in_order and (as_in_torch or has_own_generator(request.dataset, request.collate_fn))
        terms = Terms(
            loader.prefetch_factor or 1, in_order, loader.timeout, takes_turns, not loader.persistent_workers, pinner
        )
        engine = StreamEngine(pool, terms, meter, seed) if is_stream else MapEngine(pool, terms, meter, order)
        engine.hand_out()
        return engine
