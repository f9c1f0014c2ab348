"""The contract between a kind of dataset and the engines.

An engine cuts batches into pieces, has them prepared in any thread and order, and then has each batch finished in
turn. `prepare` is compiled work only. `finish` runs the user's code, if there is any.
"""

import functools
import random
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import default_collate

from feedline.images.cache import Cache
from feedline.loader.buffers import Allocate
from feedline.loader.collate import BatchStep, Collator, describe_mismatch
from feedline.loader.failures import Skipped, find_path, name_sample, name_samples, plain_index
from feedline.sampling.order import Turn
from feedline.system.errors import blame
from feedline.system.meter import Meter

COLLATING, WHOLE_BATCH = -1, -2  # as progress, where no one sample is being worked on
_SUBSTITUTES_TRIED = 32
_PIECE_WITHOUT_THREADS = 4 << 20  # bytes


@dataclass(frozen=True)
class Request:
    """What the user asked for, as far as it decides a batch's contents."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    skips_errors: bool = False
    batch_size: int = 1
    drop_last: bool = False
    sends_levels: bool = False  # whether images may be left as uint8, for a device to look up

    @property
    def only_stacks(self) -> bool:
        return self.batched and self.collate_fn is default_collate

    @functools.cached_property
    def collates_by_default(self) -> bool:
        """Perhaps with a step on the batch afterwards."""
        return self.batched and (self.collate_fn is default_collate or isinstance(self.collate_fn, BatchStep))


@dataclass
class Site:
    """What the thread or process that does the work has to offer."""

    allocate: Allocate
    cache: Callable[[], Cache | None]
    meter: Meter = field(default_factory=Meter)
    progress: MutableSequence[int] = field(default_factory=lambda: [0])  # the place in the batch being worked on


class Batch:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.indices = turn.indices  # with substitutes for those that were skipped
        self.skipped: list[Skipped] = []
        self.tensors: list[torch.Tensor] = []  # that pieces are written into
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.indices)

    def claim(self, fields: Iterable[tuple[Sequence[int], torch.dtype]], allocate: Allocate) -> list[torch.Tensor]:
        """The batch's tensors. The first piece to ask decides each one's sample shape and dtype."""
        with self._lock:
            if not self.tensors:
                self.tensors = [allocate((len(self), *shape), dtype) for shape, dtype in fields]
            return self.tensors


@dataclass(slots=True)
class Piece:
    batch: Batch
    start: int
    stop: int
    prepared: Any = None  # None until `prepare` has succeeded

    @property
    def indices(self) -> Any:
        return self.batch.turn.indices[self.start : self.stop]


class Work:
    runs_python = True
    uses_threads = False
    writes_in_place = False  # whether `prepare` fills the batch itself, and so holds no memory besides
    needs_seed = False
    horizon = 0  # how many of the coming samples `foresee` wants to hear of
    prefixes: Hashable = ()  # the cache is of no use to work with other prefixes

    def __init__(self, request: Request) -> None:
        self.request = request
        self.sample_bytes = 0  # the size of a prepared sample, once known
        self._may_be_large = request.collates_by_default
        self._collators: dict[Allocate, Collator] = {}

    def load_kernels(self, cache: Cache | None) -> None:
        """Called before there are threads or workers."""

    def watches(self) -> list[Any]:
        """Watches on the settings that were read when this work was made."""
        return []

    def foresee(self, batches: Sequence[Any], site: Site) -> None:
        """Batches of these indices come next, after those that were foreseen before."""

    def rest(self) -> None:
        """What was foreseen will not be asked for."""

    def prepare(self, pieces: Sequence[Piece], site: Site) -> None:
        """Set each piece's `prepared`. If it raises, `finish` redoes those samples one by one to name the cause."""

    def finish(self, batch: Batch, pieces: Iterable[Piece], site: Site) -> Any:
        raise NotImplementedError

    def make(self, batch: Batch, site: Site) -> Any:
        """Prepare and finish a batch in this thread."""
        if self.horizon:
            self.foresee([batch.indices], site)
        try:
            return self.finish(batch, self._prepared_here(batch, site), site)
        finally:
            self.rest()

    def _prepared_here(self, batch: Batch, site: Site) -> Iterator[Piece]:
        start = 0
        while start < len(batch):
            count = max(_PIECE_WITHOUT_THREADS // self.sample_bytes, 1) if self.sample_bytes else 4
            piece = Piece(batch, start, len(batch) if self.writes_in_place else min(start + count, len(batch)))
            site.progress[0] = start
            self.try_to_prepare([piece], site)
            yield piece
            start = piece.stop

    def try_to_prepare(self, pieces: Sequence[Piece], site: Site) -> None:
        try:
            self.prepare(pieces, site)
        except Exception:
            for piece in pieces:
                piece.prepared = None

    def recover(self, error: Exception, batch: Batch, offset: int, fetch: Callable[[Any], Any]) -> Any:
        """Raise the error of the sample at `offset`, named. Or, when skipping, `fetch` another in its place."""
        turn, dataset = batch.turn, self.request.dataset
        index, choices = batch.indices[offset], random.Random(f"{turn.seed} {turn.position + offset}")
        first = named(error, name_sample(dataset, index, error))
        if not self.request.skips_errors:
            raise first
        for _ in range(_SUBSTITUTES_TRIED):
            text = f"{type(error).__name__}: {error}"
            batch.skipped.append(Skipped(plain_index(index), find_path(dataset, index, error), text))
            index = choices.choice(turn.spares)
            try:
                sample = fetch(index)
            except Exception as another:
                error = named(another, name_sample(dataset, index, another))
            else:
                batch.indices = [*batch.indices[:offset], index, *batch.indices[offset + 1 :]]
                return sample
        first.add_note(f"It could not be skipped: {_SUBSTITUTES_TRIED} tries at a sample to take its place failed too.")
        raise first

    def collate(self, batch: Batch, samples: Any, site: Site, complete: Callable[[Any], Any] | None = None) -> Any:
        """`complete` adds the fields that were written straight into the batch."""
        request = self.request
        site.meter.lap("python")
        site.progress[0] = COLLATING
        try:
            if request.collates_by_default:
                data = self.collator(site)(samples)
                data = complete(data) if complete else data
                if isinstance(request.collate_fn, BatchStep):
                    data = request.collate_fn.on_own_batch(data)
            else:
                data = request.collate_fn(samples if request.batched else samples[0])
        except Exception as error:
            if request.collates_by_default and isinstance(error, RuntimeError):
                mismatch = describe_mismatch(samples, lambda n: self.name(batch, n))
                if mismatch:
                    raise RuntimeError(mismatch) from None
            raise named(error, name_samples(batch.indices), "while collating")  # noqa: B904 - it is the same error
        site.meter.lap("collate")
        return data

    def keeper(self, samples: list[Any], first: Any, batch: Batch, site: Site) -> Callable[[Any], None]:
        """The function that should add each of the batch's samples to `samples`, given the first."""
        keep = self.collator(site).keeper(samples, first, len(batch)) if self._may_be_large else None
        self._may_be_large = keep is not None  # Small samples are not worth a look for every batch.
        return keep or samples.append

    def collator(self, site: Site) -> Collator:
        if site.allocate not in self._collators:
            self._collators[site.allocate] = Collator(site.allocate)
        return self._collators[site.allocate]

    def name(self, batch: Batch, offset: int) -> str:
        return name_sample(self.request.dataset, batch.indices[offset])


def named(error: Exception, place: str, doing: str = "in") -> Exception:
    """The error to raise for `error`, which says where it happened."""
    if not isinstance(error, StopIteration):
        blame(error, f"{doing} {place}")
        return error
    # Passed on as it is, it would end the epoch early without a word.
    failure = RuntimeError(f"StopIteration was raised {doing} {place}")
    failure.__cause__ = error
    return failure
