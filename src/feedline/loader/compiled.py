"""`feedline.compile`: the speed of feedline's loader, for code that uses another."""

import multiprocessing.context
import os
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import Dataset, IterableDataset

from feedline.datasets.catalogued import catalogued
from feedline.datasets.nesting import leaves
from feedline.images.cache import Cache
from feedline.loader.buffers import allocate_plain
from feedline.loader.caching import CacheKeeper, CacheSetting, Folder, Wish, wish_for
from feedline.loader.collate import BatchStep
from feedline.loader.plan import choose_work
from feedline.loader.work.base import Batch, Request, Site, Work
from feedline.loader.work.python import StandInWork
from feedline.sampling.order import Turn
from feedline.system.generators import draw_seed
from feedline.system.mapping import keep_freed_memory


def compile(x: Any, *, cache: CacheSetting = True, cache_dir: Folder = None) -> Any:
    """A fast equal of a torchvision transform, or of a dataset under any loader.

    A transform stays an instance of its class, shares its attributes, and draws from torch's generator as before.
    `MixUp` and `CutMix`, or a `RandomChoice` of them, also become a `collate_fn`.
    A dataset gets a cache of its own (see `DataLoader` for `cache` and `cache_dir`), which a loader's workers share.
    """
    if isinstance(x, _Compiled | BatchStep):
        return x
    if callable(x) and not isinstance(x, Dataset):
        from feedline import kernels
        from feedline.compiler.twin import twin_of
        from feedline.loader.mixing import compile_mixing

        if mixing := compile_mixing(x):
            return mixing
        kernels.load_all()
        return twin_of(x)
    if isinstance(x, IterableDataset):
        return CompiledStream(x, wish_for(cache, cache_dir, shared=True, prefixes=()))
    if hasattr(x, "__getitem__") and not isinstance(x, str | bytes):
        return CompiledDataset(x, wish_for(cache, cache_dir, shared=True, prefixes=()))
    raise TypeError(f"feedline.compile takes a transform or a dataset, not {type(x).__name__}")


def unwrap(dataset: Any) -> Any:
    return dataset._original if isinstance(dataset, _Compiled) else dataset


def _as_they_are(samples: Any) -> Any:
    return samples


class _Compiled:
    """Attributes that it lacks are read from the original, and all are written there."""

    _original: Any
    _wish: Wish
    _cache: Cache | None
    _keeper: CacheKeeper | None
    _plan: tuple[Work, Any, list[Any]] | None

    def __init__(self, original: Any, wish: Wish, cache: Cache | None = None) -> None:
        keeper = CacheKeeper(original) if cache is None else None
        vars(self).update(_original=original, _wish=wish, _cache=cache, _keeper=keeper, _plan=None)
        vars(self)["_owner"] = os.getpid()
        self._work()  # The cache and the kernels must be there before another loader forks its workers.

    def __getattr__(self, name: str) -> Any:
        if name == "_original" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __len__(self) -> int:
        return len(self._original)

    def __repr__(self) -> str:
        return f"feedline.compile({self._original!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        to_worker = multiprocessing.context.get_spawning_popen() is not None and self._cache and self._cache.shared
        return type(self), (self._original, self._wish, self._cache if to_worker else None)

    def _work(self) -> Work:
        """The plan, made again whenever a dataset or its transform has changed: there is no `iter()` to tell us."""
        if self._plan is not None:
            work, watches, parts = self._plan
            same = len(parts) == len(now := self._parts()) and all(a is b for a, b in zip(parts, now, strict=True))
            if same and not any(watch.sees_change() for watch in watches):
                return work
        work = choose_work(Request(self._original, _as_they_are, batched=True))
        vars(self)["_plan"] = work, work.watches(), self._parts()
        if self._keeper and self._owner == os.getpid():
            self._keeper.begin_epoch(self._wish._replace(prefixes=work.prefixes))
            vars(self)["_cache"] = self._keeper.cache()
        work.load_kernels(self._cache)
        return work

    def _parts(self) -> list[Any]:
        names = ("transform", "target_transform", "loader")
        return [part for leaf in leaves(self._original) for part in (leaf, *(getattr(leaf, n, None) for n in names))]

    def _site(self) -> Site:
        keep_freed_memory()
        return Site(allocate_plain, lambda: self._cache)


class CompiledDataset(_Compiled, Dataset[Any]):
    def __getitem__(self, index: Any) -> Any:
        work = self._work()
        if isinstance(work, StandInWork):
            with work.fetching(self._site()):
                return self._original[index]
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[Any]) -> Any:
        work = self._work()
        if not isinstance(work, StandInWork):
            for leaf in catalogued(self._original):
                leaf.count_reads(len(indices))
        # Only sources with random steps draw: without them, the dataset itself leaves the generator alone.
        seed = draw_seed(device="cpu") if work.needs_seed else 0
        return work.make(Batch(Turn(seed, 0, 0, indices)), self._site())


class CompiledStream(_Compiled, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        work, site = self._work(), self._site()
        assert isinstance(work, StandInWork)
        with work.fetching(site):
            samples = iter(self._original)
        while True:
            with work.fetching(site):
                try:
                    sample = next(samples)
                except StopIteration:
                    return
            yield sample
