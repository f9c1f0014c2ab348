"""The life of a worker process."""

import contextlib
import ctypes
import faulthandler
import gc
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch

from feedline.loader import torch_internals
from feedline.loader.failures import name_samples
from feedline.loader.plan import choose_work
from feedline.loader.work.base import WHOLE_BATCH, Batch, Site, Work
from feedline.loader.work.stream import StreamEnded, StreamWork, own_state
from feedline.loader.workers.parcel import Packer
from feedline.loader.workers.protocol import GRACE, MESSAGE, Assignment, Job, Made
from feedline.loader.workers.seeding import Seeder
from feedline.loader.workers.shipping import Failure, Luggage
from feedline.loader.workers.slots import Slot
from feedline.system.errors import blame
from feedline.system.mapping import SharedFile
from feedline.system.meter import Meter

STARTING = -3  # as progress
PROGRESS_STRIDE = 16  # words between two workers' progress, so that they share no cache line
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(
    number: int,
    luggage: Luggage,
    channel: socket.socket,
    lifeline: Connection,
    tether: Connection,
    progress: SharedFile,
    stacks: SharedFile,
) -> None:
    stopping = _prepare_process(lifeline, tether, stacks)
    worker = _Worker(number, luggage, progress.map().data.cast("q")[number * PROGRESS_STRIDE :])
    packers: dict[int, Packer] = {}
    with contextlib.suppress(ConnectionError):
        while not stopping.is_set():
            message, descriptors, _, _ = socket.recv_fds(channel, MESSAGE.size, 1)
            if not message:
                break
            serial, length = MESSAGE.unpack(message)
            if descriptors:
                packers[serial] = Packer(Slot(SharedFile(descriptors[0])))
            job, still_used = pickle.loads(packers[serial].slot.memory(length)[:length].data)
            for unused in packers.keys() - still_used if still_used else ():
                del packers[unused]
            channel.sendall(MESSAGE.pack(*worker.answer(job, packers[serial])))
    worker.close_streams(keep=())


def _prepare_process(lifeline: Connection, tether: Connection, stacks: SharedFile) -> threading.Event:
    gc.freeze()  # Collecting would write to every inherited object, and so copy the parent's memory.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the parent's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.disable()  # If it counts as enabled already, it leaves other libraries' handlers in place.
    faulthandler.enable(stacks.descriptor, all_threads=False)
    faulthandler.register(signal.SIGUSR2, stacks.descriptor, all_threads=True)
    if sys.platform == "linux":
        import fcntl

        # The system kills us when the parent's end closes, even in C code that never releases the GIL.
        fcntl.fcntl(tether, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(tether, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(tether, fcntl.F_SETFL, os.O_ASYNC)
        libc = ctypes.CDLL(None)
        if hasattr(libc, "mallopt"):  # Or each batch's samples are given back to the system and faulted in again.
            libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
    if torch_internals.is_stock_collate_function(torch_internals.COLLATE_FUNCTIONS[torch.Tensor]):
        # A collate_fn that calls default_collate would otherwise stack into /dev/shm, since this is a worker.
        torch_internals.COLLATE_FUNCTIONS[torch.Tensor] = torch_internals.stack_privately
    stopping = threading.Event()
    threading.Thread(target=_leave_with_parent, args=(lifeline, stopping), daemon=True).start()
    return stopping


def _leave_with_parent(lifeline: Connection, stopping: threading.Event) -> None:
    lifeline.poll(None)  # Nothing is ever sent: this returns when the other end is closed, by the parent or its death.
    stopping.set()
    time.sleep(GRACE)
    os._exit(0)


class _Worker:
    def __init__(self, number: int, luggage: Luggage, progress: Any) -> None:
        self._number = number
        self._streams: dict[int, StreamWork] = {}
        self._failure: Failure | None = None
        progress[0] = STARTING
        try:
            self._assignment: Assignment = luggage.open()
            self._work = self._set_up(self._assignment)
            self._site = Site(self._allocate, lambda: self._assignment.cache, progress=progress)
        except Exception as error:
            blame(error, f"while worker {number} was starting")
            self._failure = Failure(error, number)

    def _set_up(self, assignment: Assignment) -> Work:
        request = assignment.request
        self._seeder = Seeder(request.dataset, request.collate_fn)
        self._take_seed(assignment.seed)
        if assignment.worker_init_fn is not None:
            assignment.worker_init_fn(self._number)
        return choose_work(request)  # only now, since worker_init_fn may change the dataset

    def _take_seed(self, seed: int) -> None:
        assignment = self._assignment
        torch_internals.set_worker_info(
            self._number, assignment.workers, seed + self._number, assignment.request.dataset
        )
        self._seeder.seed_worker(seed, self._number)

    def _allocate(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return self._packer.allocate(shape, dtype)

    def answer(self, job: Job, packer: Packer) -> tuple[int, int]:
        self._packer = packer
        packer.clear()
        if self._failure:
            return packer.pack(self._failure)
        try:
            made = self._make(job)
            try:
                return packer.pack(made)
            except Exception as error:
                blame(error, f"while sending {name_samples(job.turn.indices)} back from a worker")
                raise
        except StreamEnded:
            return packer.pack(None)
        except Exception as error:
            return packer.pack(Failure(error, self._number))

    def _make(self, job: Job) -> Made:
        site, work, batch = self._site, self._work, Batch(job.turn)
        site.progress[0], site.meter = WHOLE_BATCH, Meter()
        if job.stream is not None:
            self.close_streams(keep=job.live_streams)
            if job.place is not None:
                self._streams[job.stream] = StreamWork(work.request)
                if (
                    self._assignment.worker_init_fn is None
                ):  # A persistent worker's pass must not depend on earlier ones.
                    self._take_seed(job.turn.seed)
                self._streams[job.stream].open(site, job.place)
            work = self._streams[job.stream]
        elif self._assignment.seeds_each_batch:
            self._seeder.seed_batch(job.turn.seed, job.turn.number)
        data = work.make(batch, site)
        state = None if job.stream is None else own_state(work.request.dataset)
        replaced = batch.indices is not job.turn.indices
        return Made(data, batch.indices if replaced else None, batch.skipped, site.meter, state)

    def close_streams(self, keep: Sequence[int]) -> None:
        for stream in self._streams.keys() - keep:
            del self._streams[stream]
