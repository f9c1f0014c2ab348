"""The files of a cache folder.

A pack is a `.data` file of entries' bytes and a `.keys` file with a record for each. One process writes it, only ever
appending, so there are no locks. A record comes after its bytes and carries their checksum and its own, so neither a
crash nor damage can pass for an entry.
"""

import contextlib
import os
import time
import uuid
import weakref
from pathlib import Path

import numpy as np
import xxhash

from feedline.images.cache import ALIGNMENT, bytes_in
from feedline.kernels import layout
from feedline.kernels.layout import Bytes, Ints
from feedline.system.mapping import map_for_reading, round_up

PACK_BYTES = 1 << 30

# A record is the identity with the variant mixed in, the picture with its offset for an address, and two checksums.
PICTURE = layout.IDENTITY_FIELDS
DATA_SUM = PICTURE + layout.PICTURE_FIELDS
RECORD_WORDS = DATA_SUM + 2
RECORD_BYTES = 8 * RECORD_WORDS
_MULTIPLIERS = np.array([xxhash.xxh3_64_intdigest(bytes([n])) >> 1 | 1 for n in range(RECORD_WORDS - 1)])


def checksum(data: Bytes) -> int:
    return xxhash.xxh3_64_intdigest(data.data) >> 1


def _record_sums(records: Ints) -> Ints:
    return ((records[:, :-1] ^ records[:, :-1] >> 29) @ _MULTIPLIERS) ^ 1  # Zeros are not a valid record.


class DamagedPack(Exception):
    pass


class Pack:
    def __init__(self, keys: Path) -> None:
        self.keys = keys
        self.memory = map_for_reading(keys.with_suffix(".data"), PACK_BYTES)
        self.address = self.memory.ctypes.data
        self.keys_read = 0  # bytes

    def new_records(self) -> Ints:
        """Those written since the last call. One that is cut short may still be on its way."""
        with self.keys.open("rb") as file:
            file.seek(self.keys_read)
            data = file.read()
        records = np.frombuffer(data, np.int64, len(data) // RECORD_BYTES * RECORD_WORDS).reshape(-1, RECORD_WORDS)
        self.keys_read += records.nbytes
        pictures = records[:, PICTURE:DATA_SUM]
        ends = pictures[:, layout.ADDRESS] + pictures[:, layout.CHANNELS : layout.WIDTH + 1].prod(axis=1)
        length = min(self.keys.with_suffix(".data").stat().st_size, PACK_BYTES)
        if (_record_sums(records) != records[:, -1]).any() or (ends > length).any():
            raise DamagedPack
        return records

    def bytes_of(self, picture: Ints) -> Bytes:
        return self.memory[int(picture[layout.ADDRESS]) - self.address :][: bytes_in(picture)]


def remove_pack(keys: Path) -> None:
    """Whoever has it mapped goes on reading it."""
    for path in (keys, keys.with_suffix(".data")):
        with contextlib.suppress(OSError):
            path.unlink()


class PackWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        keys = folder / f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}.keys"  # Names sort by age.
        self._data, self._keys = (self._create(path) for path in (keys.with_suffix(".data"), keys))
        self.pack, self.owner, self._end = Pack(keys), os.getpid(), 0

    def _create(self, path: Path) -> int:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def has_room(self, count: int) -> bool:
        return self._end + count <= PACK_BYTES

    def append(self, identity: Ints, variant: int, picture: Ints, data: Bytes) -> Ints:
        """Returns the record. After an OSError, nothing more may be appended."""
        record = np.array([[*identity.tolist(), *picture.tolist(), checksum(data), 0]])
        record[0, layout.PATH_HASH] ^= variant
        record[0, PICTURE + layout.ADDRESS] = self._end
        record[:, -1] = _record_sums(record)
        for descriptor, contents, at in ((self._data, data, self._end), (self._keys, record, self.pack.keys_read)):
            if os.pwrite(descriptor, contents.data, at) < contents.nbytes:
                raise OSError("the disk is full")
        self._end = round_up(self._end + len(data), ALIGNMENT)
        self.pack.keys_read += RECORD_BYTES
        return record
