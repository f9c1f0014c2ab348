"""Reading image files through the cache."""

from collections.abc import Iterator

import numpy as np

from feedline.images.cache import bytes_in
from feedline.images.files import Files, Reading
from feedline.images.picture import Pictures
from feedline.kernels import layout

_UNCACHED_BYTES_AT_ONCE = 4 << 20


def read_files(files: Files, reading: Reading) -> Iterator[Pictures]:
    """The files' pictures in order, a few at a time, so that little is held outside the cache."""
    meter = files.meter
    table = files.cached_pixels(reading)
    headers = files.cached_headers() if reading.with_info else []
    missing = np.flatnonzero(table[:, layout.ADDRESS] == 0).tolist()
    missing = sorted({*missing, *(n for n, header in enumerate(headers) if header is None)})
    windows = files.windows() if missing and reading.crops else {}
    meter.hits += len(table) - len(missing)
    meter.lap("look up")

    def part(end: int) -> Pictures:
        pictures.table, pictures.infos = table[start:end], [header[1] for header in headers[start:end] if header]
        return pictures

    pictures, start, held = Pictures(table, [files.cache]), 0, 0
    for n in missing:
        if n in windows and not (headers and headers[n] is None):
            pictures.undecoded[n - start] = windows[n]
            table[n] = windows[n].picture()
        else:
            decoded = files.decode(n)
            if reading.with_info:
                headers[n] = files.keep_header(n, decoded)
            in_cache = files.keep(n, decoded, reading, table[n])
            meter.lap("fill cache" if files.cache else "decode")
            if in_cache:
                continue
            pictures.owners.append(decoded.pixels)
        held += bytes_in(table[n])
        if held > _UNCACHED_BYTES_AT_ONCE:
            yield part(n + 1)
            pictures, start, held = Pictures(table, [files.cache]), n + 1, 0
    if start < len(table):
        yield part(len(table))
