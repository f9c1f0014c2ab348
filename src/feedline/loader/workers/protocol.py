"""What the loader and a worker say to each other.

The socket carries only pairs of numbers, so neither side can block on sending. All else goes in the job's slot.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from feedline.images.cache import Cache
from feedline.loader.failures import Skipped
from feedline.loader.work.base import Request
from feedline.loader.work.stream import StreamPlace
from feedline.sampling.order import Turn
from feedline.system.meter import Meter

MESSAGE = struct.Struct("qq")  # there: a slot's serial and the job's length; back: where the answer starts and ends
MOST_JOBS_QUEUED = 64  # for one worker, which is far less than a socket holds
GRACE = 1.0  # seconds that a worker has to finish its batch once it is told to stop
EXIT_NO_MAIN_GUARD = 86


@dataclass(frozen=True)
class Assignment:
    """What every worker of a pool starts with."""

    request: Request
    cache: Cache | None
    worker_init_fn: Callable[[int], None] | None
    workers: int
    seed: int
    seeds_each_batch: bool


class Job(NamedTuple):
    turn: Turn
    stream: int | None = None  # which pass over an IterableDataset it belongs to
    live_streams: tuple[int, ...] = ()
    place: StreamPlace | None = None  # with the first job of a pass: where to start


class Made(NamedTuple):
    data: object
    indices: object  # only if some were replaced
    skipped: list[Skipped]
    meter: Meter
    stream_state: object = None
