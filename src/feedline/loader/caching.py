"""Which cache a loader uses, and when it lets go of it."""

import os
import threading
import weakref
from collections.abc import Hashable, Sized
from typing import Any

from feedline.images.budget import Budget, default_budget
from feedline.images.cache import Cache
from feedline.system.mapping import CAN_SHARE
from feedline.system.meter import Meter
from feedline.system.sizes import parse_size

CacheSetting = bool | int | float | str | None

# Loaders of one dataset share a cache for as long as any of them lives.
_CACHES: weakref.WeakValueDictionary[tuple[Any, ...], Cache] = weakref.WeakValueDictionary()
_SIGNIFICANT_HITS, _USEFUL_SHARE, _STALE_SHARE = 32, 1 / 8, 1 / 3
_UNKNOWN_LENGTH = 1 << 20


def parse_setting(cache: CacheSetting) -> int | None:
    """The budget in bytes, or None for the default."""
    if cache is True:
        return None
    if cache is None or isinstance(cache, str):
        return parse_size(cache or "0")
    if not isinstance(cache, int | float) or not 0 <= cache < float("inf") or 0 < cache < 1:
        raise ValueError(f"cache must be True, False, a number of bytes or a size like '8GB', not {cache!r}")
    return int(cache)


class CacheKeeper:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._key: tuple[Any, ...] | None = None
        self._entries_before = self._refusals_before = 0
        self._files, self._making = 0, threading.Lock()
        self.current: Cache | None = None
        # In `loader = DataLoader(...)` once an epoch, the old loader dies before the new one is iterated.
        self._inherited = [cache for key, cache in list(_CACHES.items()) if key[0] == id(dataset)]

    def begin_epoch(self, setting: CacheSetting, prefixes: Hashable, shared: bool, last: tuple[Meter, int]) -> None:
        """Drop the cache if this epoch could use little of it. `last` is the previous epoch's meter and samples."""
        key = id(self._dataset), os.getpid(), parse_setting(setting), shared and CAN_SHARE, prefixes
        cache, self._files = _CACHES.get(key), self._length()
        if cache is not None and (cache.stale > cache.used * _STALE_SHARE or self._is_full_of_others(cache, *last)):
            del _CACHES[key]
            cache = None
        self._key, self.current, self._inherited = key, cache, []
        self._entries_before, self._refusals_before = (cache.entries, cache.refusals) if cache else (0, 0)

    def _is_full_of_others(self, cache: Cache, meter: Meter, samples: int) -> bool:
        """Whether it turned images away while hardly any of those it holds were asked for."""
        if cache is not self.current or cache.refusals == self._refusals_before:
            return False
        expected = self._entries_before * min(samples / max(self._files, 1), 1)
        return expected >= _SIGNIFICANT_HITS and meter.hits < expected * _USEFUL_SHARE

    def _length(self) -> int:
        try:
            return len(self._dataset) if isinstance(self._dataset, Sized) else _UNKNOWN_LENGTH
        except (TypeError, NotImplementedError):
            return _UNKNOWN_LENGTH

    def cache(self) -> Cache | None:
        """Made when first asked for: most datasets never read an image."""
        if self.current is None and self._key is not None:
            _, _, limit, shared, _ = self._key
            with self._making:
                if self.current is None and limit != 0:
                    budget = default_budget() if limit is None else Budget(limit)
                    self.current = _CACHES[self._key] = _CACHES.get(self._key) or Cache(budget, self._files, shared)
        return self.current
