"""Running a dataset for some of its samples, and noting what comes out."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from feedline.doctor.measure.anatomy import Array, Parts, View, as_array, digest, dtype_of
from feedline.doctor.measure.masks import MaskFacts
from feedline.doctor.measure.watch import Step, Watched, watch

WHOLE_SAMPLES = 16
_ALWAYS_RUN = 16


@dataclass(slots=True)
class Observation:
    error: Exception | None
    seconds: float
    steps: list[Step]
    path: str | None
    sample: Any = None  # kept for the first few only
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    non_finite: str | None = None  # the first field that has NaN or Inf
    checksum: int = 0  # of the input
    label: tuple[Any, str] | None = None
    image_size: tuple[int, int] | None = None
    mask: MaskFacts | None = None
    boxes: tuple[Array, str] | None = None
    original: View | None = None  # the file's own pixels

    @property
    def output(self) -> View | None:
        return self.steps[-1].view if self.steps and not self.error else None


def observe(watched: Watched, from_file: bool) -> Observation:
    seen = Observation(watched.error, watched.seconds, watched.steps, watched.path)
    if watched.error:
        watched.error.__traceback__ = None  # It holds every frame, with its images.
        return seen
    parts = Parts.of(watched.sample, from_file or watched.path is not None)
    for name, leaf in parts.leaves.items():
        if (array := as_array(leaf)) is not None:
            seen.shapes[name] = array.shape
            if array.dtype.kind == "f" and seen.non_finite is None and not np.isfinite(array).all():
                seen.non_finite = f"sample{name} ({dtype_of(leaf, array)})"
            if leaf is parts.image:
                seen.image_size = View.size_of(array)
    seen.checksum, seen.label, seen.boxes = digest([parts.input]), parts.label(), parts.boxes()
    if (mask := parts.mask()) is not None:
        seen.mask = MaskFacts.of(mask)
    return seen


class Probe:
    """Observations by index. A stream's samples are numbered as they come."""

    def __init__(self, dataset: Any, from_files: bool = False) -> None:
        self.dataset, self.from_files = dataset, from_files
        self.is_stream = isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__")
        self.seen: dict[int, Observation] = {}
        self.ended = False  # whether the stream has given all it has
        self._stream: Iterator[Any] | None = None

    @property
    def is_partial_stream(self) -> bool:
        """The beginning of a stream is no random choice of its samples."""
        return self.is_stream and not self.ended

    def fetch(self, index: int) -> Any:
        if not self.is_stream:
            return self.dataset[index]
        if self._stream is None:
            self._stream = iter(copy.copy(self.dataset))  # A stream may count its epochs.
        return next(self._stream)

    def once(self, index: int, watching: bool = True) -> Observation:
        watched = watch(lambda: self.fetch(index)) if watching else _unwatched(lambda: self.fetch(index))
        try:
            seen = observe(watched, self.from_files)
        except OSError as error:  # The dataset returned a damaged file unread.
            return Observation(error, watched.seconds, [], watched.path)
        if len(self.seen) < WHOLE_SAMPLES:
            seen.sample = watched.sample
        return seen

    def run(
        self, indices: Iterable[int], watching: bool, seconds: float, advance: Callable[[], None] = lambda: None
    ) -> None:
        deadline = perf_counter() + seconds
        for number, index in enumerate(itertools.filterfalse(self.seen.__contains__, indices)):
            if self.ended or (number >= _ALWAYS_RUN and perf_counter() > deadline):
                break
            seen = self.once(index, watching)
            self.ended = self.is_stream and seen.error is not None
            if not (self.is_stream and isinstance(seen.error, StopIteration)):
                self.seen[index] = seen
            advance()

    def good(self) -> dict[int, Observation]:
        return {index: seen for index, seen in self.seen.items() if seen.error is None}

    def whole_samples(self) -> list[Any]:
        return [seen.sample for seen in itertools.islice(self.seen.values(), WHOLE_SAMPLES) if seen.sample is not None]


def is_used_up_by_reading(dataset: Any) -> bool:
    members = [dataset, *getattr(dataset, "__dict__", {}).values()]
    return any(isinstance(member, Iterator) for member in members)


def _unwatched(fetch: Callable[[], Any]) -> Watched:
    started = perf_counter()
    try:
        return Watched(fetch(), None, [], None, perf_counter() - started)
    except Exception as error:
        return Watched(None, error, [], None, perf_counter() - started)
