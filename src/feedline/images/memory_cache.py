"""The cache as one block of memory."""

import os
import weakref
from collections.abc import Callable
from typing import Any

from feedline import kernels
from feedline.images.budget import Budget
from feedline.images.cache import ALIGNMENT, ENTRY_BYTES, STALE_SHARE, Cache, buckets_for, bytes_in
from feedline.kernels import layout
from feedline.kernels.layout import Bytes, Ints
from feedline.system.mapping import SharedFile, private_bytes, round_up, use_huge_pages


class MemoryCache(Cache):
    def __init__(self, budget: Budget, expected_files: int, shared: bool) -> None:
        buckets = buckets_for(expected_files)
        size = 8 * (layout.HEADER_WORDS + buckets) + round_up(budget.limit, ALIGNMENT)
        file = SharedFile() if shared else None
        self._attach(budget, expected_files, file, private_bytes(size) if file is None else file.map(size))
        self._words[layout.BUCKETS] = buckets
        weakref.finalize(self, _refund, budget, self._words, os.getpid()).atexit = False

    def _attach(self, budget: Budget, expected_files: int, file: SharedFile | None, memory: Bytes) -> None:
        self._budget, self.expected_files, self._file, self._memory = budget, expected_files, file, memory
        self._words, self._address, self.shared = memory.view("i8"), memory.ctypes.data, file is not None

    def __getstate__(self) -> tuple[Any, ...]:
        assert self.shared, "only a shared cache can go to another process"
        return self._budget, self.expected_files, self._file

    def __setstate__(self, state: tuple[Budget, int, SharedFile]) -> None:
        self._attach(*state, state[2].map())

    @property
    def limit(self) -> int:
        return self._budget.limit

    @property
    def used(self) -> int:
        return int(self._words[layout.USED])

    @property
    def room(self) -> int:
        return self._budget.left

    def is_worn_out(self) -> bool:
        return bool(self._words[layout.STALE] > self.used * STALE_SHARE)

    def add(
        self, identity: Ints, variant: int, picture: Ints, write: Callable[[Bytes], object], spare: int = 0
    ) -> bool:
        count = bytes_in(picture)
        size = ENTRY_BYTES + round_up(count, ALIGNMENT)
        if not self._budget.take(size, spare):
            self._count(layout.REFUSALS, 1)
            return False
        start = 8 * (layout.HEADER_WORDS + int(self._words[layout.BUCKETS])) + self._count(layout.USED, size)
        if self.shared:
            use_huge_pages(self._memory, start, start + size)
        write(self._memory[start + ENTRY_BYTES :][:count])
        picture[layout.ADDRESS] = 0
        if superseded := kernels.arena.publish(self._words, start // 8, identity[None], variant, picture[None]):
            self._count(layout.STALE, superseded)
        picture[layout.ADDRESS] = self._address + start + ENTRY_BYTES
        return True

    def bytes_of(self, picture: Ints) -> Bytes:
        return self._memory[int(picture[layout.ADDRESS]) - self._address :][: bytes_in(picture)]


def _refund(budget: Budget, words: Ints, owner: int) -> None:
    if os.getpid() == owner:
        budget.give_back(int(words[layout.USED]))
