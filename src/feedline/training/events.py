"""One folder of TensorBoard events, which may hold those of an earlier run."""

import itertools
import os
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from torch.utils.tensorboard import FileWriter

# A record is a length, its checksum, the event and its checksum.
_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_MASK = 0xA282EAD8
_files_made = itertools.count()


class EventLog(FileWriter):
    """Counts omitted steps, and replaces what a resumed run does again."""

    def __init__(
        self, folder: str, writes: bool, purge_step: int | None, queue: int, seconds: int, suffix: str
    ) -> None:
        self._folder = folder
        self._earlier: dict[str, int] = {}
        self.event_writer: Any
        if not writes:
            self.event_writer = _EventFile(Path(os.devnull))
        elif "://" in folder:
            self.event_writer = EventFileWriter(folder, queue, seconds, suffix)
        else:
            os.makedirs(folder, exist_ok=True)
            self._earlier = _last_steps(Path(folder))
            self.event_writer = _EventFile(Path(folder, _file_name() + suffix))
        self._next = {tag: step + 1 for tag, step in self._earlier.items()}
        if purge_step is not None:
            self._next = {tag: min(step, purge_step) for tag, step in self._next.items()}

    def get_logdir(self) -> str:
        return self._folder

    def next_step(self, tag: str) -> int:
        return self._next.get(tag, 0)

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        tag = summary.value[0].tag
        step = self.next_step(tag) if global_step is None else int(global_step)
        self._next[tag] = step + 1
        if (last := self._earlier.pop(tag, None)) is None or step > last:
            super().add_summary(summary, step, walltime)
            return
        # TensorBoard's fast reader drops a tag's later points when its step goes back. The Python reader does so only
        # for version 1 events that follow a higher step. purge_step will not do: it cuts tags of every unit at once.
        self.add_event(Event(file_version="brain.Event:1"))
        self.add_event(Event(summary=Summary()), last + 1)
        super().add_summary(summary, step, walltime)
        self.add_event(Event(file_version="brain.Event:2"))


class _EventFile:
    """Writes at once. TensorBoard's writer has a queue that a crash loses, and works out checksums in Python."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab")
        self.add_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def add_event(self, event: Any) -> None:
        data = event.SerializeToString()
        length = _LENGTH.pack(len(data))
        self._file.write(length + _checksum(length) + data + _checksum(data))
        self._file.flush()

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._file.close()


def _file_name() -> str:
    """Readers take files in the order of their names, which must hold within one second too."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return (
        f"events.out.tfevents.{seconds:010}.{socket.gethostname()}.t{nanoseconds:09}.{os.getpid()}.{next(_files_made)}"
    )


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + _MASK) % 2**32)


def _last_steps(folder: Path) -> dict[str, int]:
    files = sorted(folder.glob("*tfevents*"))
    return {value.tag: event.step for file in files for event in _events(file) for value in event.summary.value}


def _events(file: Path) -> Iterator[Any]:
    """Up to where a crash cut the file."""
    with file.open("rb") as stream:
        while (length := stream.read(_LENGTH.size)) and stream.read(_CHECKSUM.size) == _checksum(length):
            data = stream.read(*_LENGTH.unpack(length))
            if stream.read(_CHECKSUM.size) != _checksum(data):
                return
            yield Event.FromString(data)
