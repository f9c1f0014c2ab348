"""Pillow images that wait to see who wants their pixels."""

import os
from typing import Any

import numpy as np
from PIL import Image

from feedline.images.decode import Decoded, Decoding, FilePath, decode_with_pillow, read_jpeg_header
from feedline.images.picture import (
    CHANNELS_OF_MODE,
    NO_OPS,
    NO_TABLE,
    Info,
    Pictures,
    pillow_buffer,
    pillow_form,
    to_pillow,
)
from feedline.images.reader import Files, Header, Prefix, Reader
from feedline.kernels import layout
from feedline.kernels.render import render
from feedline.system.context import current_fetch
from feedline.system.errors import blame


class FileImage(Image.Image):
    """A file that has not been touched yet. Once its pixels are loaded it turns into a plain Pillow image."""

    def __init__(self, path: FilePath, decoding: Decoding) -> None:
        super().__init__()
        assert decoding.mode is not None
        fetch = current_fetch.get()
        self._mode, self._decoding = decoding.mode, decoding
        self.filename = os.fsdecode(path)
        self._reader = Reader(decoding, fetch.cache(), fetch.meter) if fetch else Reader(decoding, None)
        if self._reader.cache is None:
            os.stat(path)  # A missing file is an error now, as in Pillow.
        self._files = Files(self._reader, [self.filename])
        self._decoded: Decoded | None = None
        self._header: Header | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self._read_header()[0]

    @property
    def info(self) -> Info:
        return self._read_header()[1]

    @info.setter
    def info(self, info: Info) -> None:
        if hasattr(self, "_header"):
            self._header = self.size, info

    def _read_header(self, verified: bool = False) -> Header:
        if self._header is None:
            self._header = self._files.cached_headers()[0]
        if self._header is None and not (verified or self._decoded or self._reader.cache):
            self._header = read_jpeg_header(self.filename, self._decoding)
        if self._header is None:
            self._header = self._files.keep_header(0, self._decode())
        return self._header

    def _decode(self) -> Decoded:
        if self._decoded is None:
            self._reader.meter.lap("python")
            try:
                self._decoded = self._files.decode(0)
            except Exception as error:
                blame(error, f"while reading {self.filename}", unless=self.filename)
                raise
        return self._decoded

    def pictures(self, prefix: Prefix | None) -> Pictures:
        table = self._files.find(self._reader.variant(prefix))
        if table[0, layout.ADDRESS]:
            self._reader.meter.hits += 1
            return Pictures(table, self._reader.cache)
        pixels = self._decode().pixels
        self._files.keep_pixels(0, pixels, prefix, table[0])
        return Pictures(table, (self._reader.cache, pixels))

    def load(self) -> Any:
        pictures = self.pictures(None)
        channels, height, width = pictures.table[0, layout.CHANNELS : layout.WIDTH + 1].tolist()
        buffer = pillow_buffer(channels, height, width)
        render(pictures.table, NO_OPS, pillow_form(channels), NO_TABLE, np.array([buffer.ctypes.data]))
        self.__dict__ = {**vars(to_pillow(buffer, self._read_header(verified=True)[1])), "filename": self.filename}
        self.__class__ = Image.Image  # type: ignore[assignment]
        return self.load()

    @property
    def im(self) -> Any:
        self.load()
        return self.im

    @im.setter
    def im(self, core: Any) -> None:
        self.load()
        self.im = core

    def convert(self, mode: str | None = None, *args: Any, **options: Any) -> Image.Image:
        if mode == self.mode and not args and not options:
            return self.copy()
        self.load()
        return self.convert(mode, *args, **options)

    def copy(self) -> Image.Image:
        twin = object.__new__(FileImage)
        twin.__dict__ = vars(self) | {"_header": self._header and (self._header[0], dict(self._header[1]))}
        return twin

    __copy__ = copy

    def __eq__(self, other: object) -> bool:
        for image in (self, other):
            if isinstance(image, FileImage):
                image.load()
        return self == other

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.load()
        return self.__reduce_ex__(protocol)

    def __enter__(self) -> "FileImage":
        return self

    def close(self) -> None:
        self._decoded = None


def open_image(path: FilePath, mode: str | None = "RGB", upright: bool = True) -> Image.Image:
    """Open an image as `PIL.Image.open(path).convert(mode)` would, turned upright by its EXIF orientation.

    The pixels are read when they are first needed. A compiled transform that gets the image untouched reads them
    through the loader's cache. `mode=None` keeps the file's own mode, and so a mask's ids.
    """
    decoding = Decoding(mode, upright, scales_depth=True)
    if mode in CHANNELS_OF_MODE:
        return FileImage(path, decoding)
    try:
        return decode_with_pillow(path, decoding)
    except Exception as error:
        blame(error, f"while reading {os.fsdecode(path)}", unless=os.fsdecode(path))
        raise


def load_like_torchvision(path: FilePath, decoding: Decoding | None = None) -> Image.Image:
    """Stands in for torchvision's loader. Callers may count on it to raise, so only a file known to decode is lazy."""
    image = FileImage(path, decoding or Decoding())
    image._read_header(verified=True)
    return image
