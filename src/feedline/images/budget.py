"""How much memory caches may take, counted across every process that fills them."""

import functools
import os
from typing import Any

import numpy as np
import psutil

from feedline import kernels
from feedline.system.mapping import CAN_SHARE, SharedFile
from feedline.system.resources import available_memory, ranks_on_machine

SHARE_OF_MEMORY = 0.25


class Budget:
    def __init__(self, limit: int, file: SharedFile | None = None) -> None:
        self.limit = min(limit, psutil.virtual_memory().total * 9 // 10)
        self._file = SharedFile() if file is None and CAN_SHARE else file
        self._spent = np.zeros(1, np.int64) if self._file is None else self._file.map(8).view(np.int64)

    @property
    def left(self) -> int:
        return self.limit - int(self._spent[0])

    def take(self, count: int, spare: int = 0) -> bool:
        return kernels.arena.add_within(self._spent, 0, count, self.limit - spare) >= 0

    def give_back(self, count: int) -> None:
        if count:
            self.take(-count)

    def __reduce__(self) -> tuple[Any, ...]:
        return Budget, (self.limit, self._file)


def default_budget() -> Budget:
    """The one that all of this process's loaders share."""
    return _budget_of(os.getpid())


@functools.cache
def _budget_of(process: int) -> Budget:
    return Budget(int(available_memory() * SHARE_OF_MEMORY) // ranks_on_machine())
