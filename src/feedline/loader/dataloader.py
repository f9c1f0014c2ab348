"""The public loader."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import Dataset, IterableDataset, IterDataPipe, MapDataPipe, Sampler

from feedline.loader.caching import CacheSetting, Folder, parse_folder, parse_setting
from feedline.loader.compiled import unwrap
from feedline.loader.device import DeviceSetting, Mover, parse_device
from feedline.loader.epoch import Epoch
from feedline.loader.explain import Explanation, explain
from feedline.loader.failures import plain_indices
from feedline.loader.plan import choose_work
from feedline.loader.resume.progress import samplers_of
from feedline.loader.resume.state import State
from feedline.loader.runtime import Runtime, needs_processes, request_of
from feedline.loader.stats import Stats
from feedline.sampling.shards import own_shuffle
from feedline.system.mapping import CAN_SHARE

T_co = TypeVar("T_co", covariant=True)


class DataLoader(torch.utils.data.DataLoader[T_co]):
    """torch's `DataLoader`, with torchvision's transforms compiled and decoded images cached.

    It takes all of torch's arguments, with the same meaning, and these:

    Args:
        threads: How many threads do compiled work. By default, the cores that this process may use.
        cache: `True` keeps decoded images in up to a quarter of the available memory, which all loaders share.
            A number of bytes or a size like `"8GB"` gives this loader a budget of its own. `False` keeps nothing.
        cache_dir: Keep the cache in this folder instead, where later runs and other ranks find it.
        device: Deliver batches there. Compiled images travel as uint8 and are normalised on arrival.
        on_error: `"skip"` puts another sample in the place of one that fails, and logs it.
        max_errors: How many samples may be skipped in an epoch. By default 100, or 1% of the dataset if that is more.
    """

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        threads: int | None = None,
        cache: CacheSetting = True,
        cache_dir: Folder = None,
        device: DeviceSetting = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int | None = None,
    ) -> None:
        if shuffle and sampler is None and batch_sampler is None and (own := own_shuffle(unwrap(dataset), generator)):
            shuffle, sampler = None, own
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self.threads, self.cache, self.cache_dir = threads, cache, cache_dir
        self.device, self.on_error, self.max_errors = device, on_error, max_errors
        self._check_own_arguments()
        self._kept: Runtime | None = Runtime(self.dataset)

    def _check_own_arguments(self) -> None:
        parse_setting(self.cache)
        parse_folder(self.cache_dir, self.cache)
        parse_device(self.device)
        for name, value, least in (("threads", self.threads, 1), ("max_errors", self.max_errors, 0)):
            if value is not None and (not isinstance(value, int) or isinstance(value, bool) or value < least):
                raise ValueError(f"{name} must be None or a whole number of at least {least}, not {value!r}")
        if self.on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}")
        if self.on_error == "skip" and isinstance(self.dataset, IterableDataset):
            raise ValueError(
                "on_error='skip' needs a dataset with indices: an error ends an IterableDataset's generator, and the "
                "rest of its samples would be lost. Catch the error inside its __iter__"
            )

    @property
    def _runtime(self) -> Runtime:
        if self._kept is None or self._kept.owner != os.getpid():
            self._kept = Runtime(self.dataset)
        return self._kept

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        watcher = self._runtime.watcher
        return self._start_epoch() if watcher is None else watcher(self._start_epoch)

    def _start_epoch(self) -> Iterator[Any]:
        self._check_own_arguments()
        # torch refuses these two when iterating, not when constructing.
        if self.timeout and not self.num_workers:
            raise AssertionError("timeout needs worker processes: set num_workers, or leave timeout at 0")
        if self.num_workers and self.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be greater than 0")
        if self._needs_torchs_iterator():
            device = parse_device(self.device)
            return super().__iter__() if device is None else map(Mover(device, self.pin_memory), super().__iter__())
        if not self.persistent_workers:
            self.check_worker_number_rationality()
        return Epoch(self, self._runtime)

    def _needs_torchs_iterator(self) -> bool:
        """DataPipes are sharded by torch's private code, and our workers need descriptors that Windows lacks."""
        if isinstance(self.dataset, IterDataPipe | MapDataPipe):
            return True
        return not CAN_SHARE and needs_processes(self, choose_work(request_of(self)))

    def forever(self) -> Iterator[Any]:
        """Batches without end, epoch after epoch. A sampler that has `set_epoch` is told each new one."""
        sampler = next((sampler for sampler in samplers_of(self) if hasattr(sampler, "set_epoch")), None)
        epoch = 0
        while True:
            empty = True
            for batch in self:
                empty = False
                yield batch
            if empty:
                raise ValueError(
                    "forever() got no batch in a whole epoch: the dataset is empty, or drop_last drops all"
                )
            if sampler is not None:
                epoch = getattr(sampler, "epoch", epoch) + 1
                sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator is, counting the batches delivered. Plain data, and the same on every rank."""
        return self._runtime.state(self, choose_work(request_of(self))).to_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Have the next `iter()` go on from there: with the rest of that epoch or, if it had ended, with the next."""
        if self._needs_torchs_iterator():
            warnings.warn("this loader runs on torch's own iterator, and will start its epoch again", stacklevel=2)
        self._runtime.load(self, choose_work(request_of(self)), State.from_dict(state))

    def explain(self) -> Explanation:
        """How batches will be made, why, and the one change that would make it faster."""
        return explain(self, self.stats())

    def stats(self) -> Stats:
        """Rate, time waited, cache use and time per stage, for the current or last epoch."""
        runtime = self._runtime
        return Stats.of(runtime.tally, runtime.caches.current, tuple(runtime.skips.samples.values()))

    @property
    def last_indices(self) -> list[Any] | None:
        """The dataset's indices of the samples in the latest batch. None before the first, or for a stream."""
        indices = self._runtime.last_indices
        return None if indices is None else plain_indices(indices)
