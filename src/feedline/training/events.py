"""One folder of TensorBoard events, which may hold those of an earlier run."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import FileWriter

_RECORD_HEADER, _RECORD_FOOTER = struct.Struct("<Q4x"), 4  # The skipped bytes are checksums.


class EventLog(FileWriter):
    """Counts omitted steps, replaces what a resumed run does again, and writes each event before it returns."""

    def __init__(self, folder: str, purge_step: int | None, *options: Any) -> None:
        self._is_local = "://" not in folder
        self._earlier = _last_steps(Path(folder)) if self._is_local else {}
        self._next = {tag: step + 1 for tag, step in self._earlier.items()}
        if purge_step is not None:
            self._next = {tag: min(step, purge_step) for tag, step in self._next.items()}
        super().__init__(folder, *options)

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

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        super().add_event(event, step, walltime)
        if self._is_local:
            self.flush()


class NoLog(EventLog):
    """Stands in for the log on every rank but the first."""

    def __init__(self, folder: str) -> None:
        self._folder, self._earlier, self._next = folder, {}, {}

    def get_logdir(self) -> str:
        return self._folder

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        pass

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


def _last_steps(folder: Path) -> dict[str, int]:
    files = sorted(folder.glob("*tfevents*"), key=lambda file: file.stat().st_mtime_ns)
    return {value.tag: event.step for file in files for event in _events(file) for value in event.summary.value}


def _events(file: Path) -> Iterator[Any]:
    """Up to where a crash cut the file. TensorBoard's reader checks every byte in Python, at a few MB a second."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        while len(header := stream.read(_RECORD_HEADER.size)) == _RECORD_HEADER.size:
            (length,) = _RECORD_HEADER.unpack(header)
            if stream.tell() + length + _RECORD_FOOTER > size:
                return
            try:
                yield Event.FromString(stream.read(length + _RECORD_FOOTER)[:length])
            except DecodeError:
                return
