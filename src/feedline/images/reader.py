"""Reading image files through the cache."""

import marshal
import math
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from feedline.images.cache import Cache, variant_of
from feedline.images.decode import Decoded, Decoding, FilePath, decode
from feedline.images.identity import identify, wait_until_settled
from feedline.images.picture import NO_OPS, NO_TABLE, Info, Pictures, describe, describe_array, describe_planes
from feedline.kernels import layout
from feedline.kernels.layout import Bytes, Floats, Ints
from feedline.kernels.render import render
from feedline.system.meter import Meter

LARGEST_GROWTH = 4  # An image that the prefix would enlarge more than this is kept as it was decoded.
_UNCACHED_BYTES_AT_ONCE = 4 << 20

Header = tuple[tuple[int, int], Info]  # a decoded image's (width, height) and metadata


class Prefix(Protocol):
    """The steps at the start of a chain that give the same pixels every time."""

    @property
    def key(self) -> Hashable: ...

    def plan(self, height: int, width: int) -> tuple[Floats, tuple[int, int, int]]:
        """The program for one image of this size, and the shape of its result."""


@dataclass
class Reader:
    decoding: Decoding
    cache: Cache | None
    meter: Meter = field(default_factory=Meter)

    def variant(self, prefix: Prefix | None) -> int:
        return variant_of(self.decoding.identity(), prefix.key if prefix else None)

    @property
    def header_variant(self) -> int:
        return variant_of(self.decoding.identity(), "header")

    def read(self, paths: Sequence[FilePath], prefix: Prefix | None, with_info: bool) -> Iterator[Pictures]:
        """The files' pictures in order, a few at a time, so that little is held outside the cache."""
        files = Files(self, paths)
        table = files.find(self.variant(prefix))
        headers = files.cached_headers() if with_info else []
        self.meter.lap("look up")
        missing = np.flatnonzero(table[:, layout.ADDRESS] == 0).tolist()
        if with_info:
            missing = sorted({*missing, *(n for n, header in enumerate(headers) if header is None)})
        self.meter.hits += len(paths) - len(missing)

        def part(start: int, end: int) -> Pictures:
            return Pictures(
                table[start:end], (self.cache, held), [header[1] for header in headers[start:end] if header]
            )

        held: list[Bytes] = []
        start = 0
        for n in missing:
            decoded = files.decode(n)
            if with_info:
                headers[n] = files.keep_header(n, decoded)
            if not files.keep_pixels(n, decoded.pixels, prefix, table[n]):
                held.append(decoded.pixels)
            self.meter.lap("fill cache" if self.cache else "decode")
            if sum(pixels.size for pixels in held) > _UNCACHED_BYTES_AT_ONCE:
                yield part(start, n + 1)
                held, start = [], n + 1
        if start < len(paths):
            yield part(start, len(paths))


class Files:
    """Some files as they are at this moment, and what the cache has or should get for each."""

    def __init__(self, reader: Reader, paths: Sequence[FilePath]) -> None:
        self._reader, self._cache, self._paths = reader, reader.cache, paths
        # Taken before reading: a file that changes meanwhile is then kept under an identity that is already past.
        self._identities = identify(paths) if self._cache else np.empty((0, 0), np.int64)
        self._settled: set[int] = set()

    def find(self, variant: int) -> Ints:
        if self._cache is None:
            return np.zeros((len(self._paths), layout.PICTURE_FIELDS), np.int64)
        return self._cache.find(self._identities, variant)

    def cached_headers(self) -> list[Header | None]:
        cache = self._cache
        return [
            marshal.loads(cache.bytes_of(row).data) if cache and row[layout.ADDRESS] else None
            for row in self.find(self._reader.header_variant)
        ]

    def decode(self, n: int) -> Decoded:
        if self._cache and wait_until_settled(self._identities[n]):
            self._settled.add(n)
        decoded = decode(self._paths[n], self._reader.decoding)
        self._reader.meter.misses += 1
        self._reader.meter.lap("decode")
        return decoded

    def keep_header(self, n: int, decoded: Decoded) -> Header:
        header = decoded.pixels.shape[1::-1], _plain(decoded.info)
        data = np.frombuffer(marshal.dumps(header), np.uint8)
        picture = np.array(describe_planes(0, (1, 1, len(data))))
        self._keep(n, self._reader.header_variant, picture, lambda room: np.copyto(room, data))
        return header

    def keep_pixels(self, n: int, pixels: Bytes, prefix: Prefix | None, picture: Ints) -> bool:
        """Set `picture` to the cache's copy if it takes one, and say so; else to `pixels`."""
        picture[:] = describe_array(pixels)
        if n not in self._settled:
            return False
        kept, program = _to_keep(pixels, prefix)

        def write(room: Bytes) -> None:
            if program is None:
                room[:] = pixels.reshape(-1)
            else:
                render(picture[None], program, layout.PLANES, NO_TABLE, np.array([room.ctypes.data]))

        if found := self._keep(n, self._reader.variant(prefix), kept, write):
            picture[:] = kept
        return found

    def _keep(self, n: int, variant: int, picture: Ints, write: Callable[[Bytes], object]) -> bool:
        if self._cache is None or n not in self._settled:
            return False
        # A sampler that repeats itself can have the same file decoded twice at once.
        if (earlier := self._cache.find(self._identities[n : n + 1], variant)[0])[layout.ADDRESS]:
            picture[:] = earlier
            return True
        return self._cache.add(self._identities[n], variant, picture, write)


def _to_keep(pixels: Bytes, prefix: Prefix | None) -> tuple[Ints, Floats | None]:
    """The picture that the cache should have, and the program that makes it if it is not a plain copy."""
    height, width, channels = pixels.shape
    if prefix:
        program, shape = prefix.plan(height, width)
        if math.prod(shape) <= LARGEST_GROWTH * pixels.size:
            kept = np.array(describe_planes(0, shape))
            kept[layout.FULL_HEIGHT :] = height, width, program.shape[1]
            return kept, program
    if pixels.flags.c_contiguous:
        return np.array(describe(0, (channels, height, width), (1, width * channels, channels))), None
    return np.array(describe_planes(0, (channels, height, width))), NO_OPS


def _plain(value: Any) -> Any:
    """Pillow's metadata in the built-in types that marshal can write."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    for kind in (tuple, list):
        if isinstance(value, kind):
            return kind(map(_plain, value))
    if value is None or type(value) in (bool, bytes):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, int) else float(value)
    return str(value)
