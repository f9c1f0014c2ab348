"""Decoded images in one block of memory. It fills and never evicts, which is the best there is for shuffled epochs."""

import functools
import hashlib
import os
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from feedline import kernels
from feedline.images.budget import Budget
from feedline.kernels import layout
from feedline.kernels.layout import Bytes, Ints
from feedline.system.mapping import SharedFile, private_bytes, round_up, use_huge_pages

_ENTRY_BYTES = 8 * layout.ENTRY_WORDS
_ALIGNMENT = 64
_NO_LIMIT = 2**62


@functools.lru_cache(256)
def variant_of(*description: Hashable) -> int:
    """A number that tells apart the things kept for one file."""
    return int.from_bytes(hashlib.blake2b(repr(description).encode(), digest_size=8).digest(), signed=True)


class Cache:
    """With `shared`, worker processes fill and read the same memory."""

    def __init__(self, budget: Budget, expected_files: int, shared: bool) -> None:
        buckets = 1 << min(max(expected_files, 1 << 14), 1 << 24).bit_length()
        size = 8 * (layout.HEADER_WORDS + buckets) + round_up(budget.limit, _ALIGNMENT)
        file = SharedFile() if shared else None
        self._attach(budget, file, private_bytes(size) if file is None else file.map(size))
        self._words[layout.BUCKETS] = buckets
        self.owner = os.getpid()
        weakref.finalize(self, _refund, budget, self._words, self.owner).atexit = False

    def _attach(self, budget: Budget, file: SharedFile | None, memory: Bytes) -> None:
        self.budget, self._file, self._memory = budget, file, memory
        self._words = memory.view(np.int64)
        self._address = memory.ctypes.data

    def __getstate__(self) -> tuple[Any, ...]:
        assert self.shared, "only a shared cache can go to another process"
        return self.budget, self._file, self.owner

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        budget, file, self.owner = state
        self._attach(budget, file, file.map())

    @property
    def shared(self) -> bool:
        return self._file is not None

    @property
    def used(self) -> int:
        return int(self._words[layout.USED])

    @property
    def stale(self) -> int:
        return int(self._words[layout.STALE])

    @property
    def entries(self) -> int:
        return int(self._words[layout.ENTRIES])

    @property
    def refusals(self) -> int:
        """How often something did not fit."""
        return int(self._words[layout.REFUSALS])

    def find(self, identities: Ints, variant: int) -> Ints:
        """A picture for each file, with address 0 where there is none."""
        pictures = np.zeros((len(identities), layout.PICTURE_FIELDS), np.int64)
        kernels.arena.find(self._words, identities, variant, pictures)
        return pictures

    def add(self, identity: Ints, variant: int, picture: Ints, write: Callable[[Bytes], object]) -> bool:
        """Keep `picture` if it fits, and set its address. `write` fills in the bytes."""
        count = int(picture[layout.CHANNELS] * picture[layout.HEIGHT] * picture[layout.WIDTH])
        size = _ENTRY_BYTES + round_up(count, _ALIGNMENT)
        if not self.budget.take(size):
            self._count(layout.REFUSALS, 1)
            return False
        start = 8 * (layout.HEADER_WORDS + int(self._words[layout.BUCKETS]))
        start += self._count(layout.USED, size)
        if self.shared:
            use_huge_pages(self._memory, start, start + size)
        write(self._memory[start + _ENTRY_BYTES :][:count])
        picture[layout.ADDRESS] = self._address + start + _ENTRY_BYTES
        if superseded := kernels.arena.publish(self._words, start // 8, identity, variant, picture):
            self._count(layout.STALE, superseded)
        else:
            self._count(layout.ENTRIES, 1)
        return True

    def _count(self, counter: int, amount: int) -> int:
        return kernels.arena.add_within(self._words, counter, amount, _NO_LIMIT)

    def bytes_of(self, picture: Ints) -> Bytes:
        """The contents of an entry that is one row long."""
        start = int(picture[layout.ADDRESS]) - self._address
        return self._memory[start : start + int(picture[layout.WIDTH])]


def _refund(budget: Budget, words: Ints, owner: int) -> None:
    if os.getpid() == owner:
        budget.give_back(int(words[layout.USED]))
