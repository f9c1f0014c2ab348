"""Reading a sampler: when torch would, and further ahead wherever nobody can tell the difference."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

_FINISHED_LISTS = type(iter([0])), type(iter((0,))), type(iter(range(0)))


class Turn(NamedTuple):
    """One batch's place in its epoch."""

    seed: int  # the epoch's
    number: int
    position: int  # of its first sample
    indices: Any  # a sequence, of one index if the loader does not batch
    spares: Sequence[Any] = ()  # samples that may stand in for one that fails


def iterates_like(sampler: Any, *stock: type) -> bool:
    return any(getattr(type(sampler), "__iter__", None) is kind.__iter__ for kind in stock)  # type: ignore[attr-defined]


class _Observed:
    """Lets `BatchSampler` iterate a sampler while we see what kind of iterator that gives."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self.sampler = sampler
        self.iterator: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        self.iterator = iter(self.sampler)
        return self.iterator


class Order:
    """A sampler may react to training or share a generator with it, so when it is read can change what it gives."""

    def __init__(self, sampler: Iterable[Any], batched: bool, with_spares: bool = False) -> None:
        self._batched, self._with_spares = batched, with_spares
        self._per_turn = 1
        if iterates_like(sampler, BatchSampler):
            assert isinstance(sampler, BatchSampler)
            self._inner, self._per_turn = _Observed(sampler.sampler), sampler.batch_size
            self._keys = BatchSampler(self._inner, sampler.batch_size, sampler.drop_last)
        else:
            self._keys = self._inner = _Observed(sampler)  # type: ignore[assignment]
        self._iterator: Iterator[Any] | None = iter(self._keys)
        self._waiting: deque[Turn] = deque()
        self._last: Turn | None = None
        self._seed = self._due = self._read = 0
        self._free: float = 0

    def start(self, seed: int, lead: int) -> None:
        """`lead` is how many batches torch would read before the first is asked for."""
        self._seed = seed
        if lead:
            self._iterator = iter(self._keys)  # torch does this twice when it has workers.
            self.advance(lead)

    def advance(self, count: int = 1) -> None:
        """Call once for each batch that is asked for."""
        self._due += count
        while self._read < self._due and self._iterator is not None:
            self._read_one()

    def take(self) -> Turn | None:
        """The next batch, if there is one that may be known yet."""
        if not self._waiting and self._read < self._free and self._iterator is not None:
            self._read_one()
        return self._waiting.popleft() if self._waiting else None

    def _read_one(self) -> None:
        assert self._iterator is not None
        try:
            key = next(self._iterator)
        except StopIteration:
            self._iterator = None
            return
        if not self._batched:
            key = [key]
        elif self._keys is self._inner and (isinstance(key, list) or not isinstance(key, Sized)):  # type: ignore[comparison-overlap]
            key = list(key)  # A batch sampler may fill the same list again.
        last = self._last
        position = last.position + len(last.indices) if last else 0
        self._last = Turn(self._seed, self._read, position, key, self._spares(key) if self._with_spares else ())
        self._waiting.append(self._last)
        if self._read == 0:
            self._free = self._settled_turns()
        self._read += 1

    def _settled_turns(self) -> float:
        """How many batches are decided once the first has been read."""
        sampler: Any = self._inner.sampler
        if iterates_like(sampler, RandomSampler) and sampler.generator is not None:
            # It goes back to the user's generator when the permutation runs out.
            return 0 if sampler.replacement else len(sampler.data_source) // self._per_turn
        draws_once = iterates_like(sampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
        return math.inf if draws_once or isinstance(self._inner.iterator, _FINISHED_LISTS) else 0

    def _spares(self, indices: Any) -> Sequence[Any]:
        """Only samples that the sampler itself can give: it may be what keeps validation apart from training."""
        sampler: Any = self._inner.sampler
        if iterates_like(sampler, SequentialSampler, RandomSampler):
            return range(len(sampler.data_source))
        if iterates_like(sampler, DistributedSampler):
            return range(len(sampler.dataset))
        return [*indices, *(self._last.indices if self._last else ())]

    @property
    def reads_ahead(self) -> bool:
        return self._free > 0
