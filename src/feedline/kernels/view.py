"""An image seen through two index maps, so that crops, flips, pads and nearest resizes move no pixels."""

from typing import NamedTuple

import numpy as np
from numba import carray

from feedline.kernels import layout
from feedline.kernels.jit import allocating, helper
from feedline.kernels.lanes import BLOCK, copy_run
from feedline.kernels.layout import Bytes, Floats, Ints
from feedline.kernels.memory import peek, pointer

OUTSIDE = -1  # in a map: this row or column has the fill colour


class View(NamedTuple):
    """Pixel (c, y, x) is `data[c * channel_stride + rows[y] * row_stride + columns[x] * pixel_stride]`."""

    data: Bytes
    rows: Ints
    columns: Ints
    channels: int
    channel_stride: int
    row_stride: int
    pixel_stride: int


@allocating
def counting(length: int) -> Ints:
    numbers = np.empty(length, np.int64)
    for i in range(length):
        numbers[i] = i
    return numbers


@allocating
def new_bytes(count: int) -> Bytes:
    return np.empty(count, np.uint8)


@allocating
def _nearest_held(length: int, start: int, held: int) -> Ints:
    positions = counting(length)
    for i in range(length):
        positions[i] = min(max(i - start, 0), held - 1)
    return positions


@allocating
def view_picture(picture: Ints) -> View:
    channels, height, width = picture[layout.CHANNELS], picture[layout.HEIGHT], picture[layout.WIDTH]
    strides = picture[layout.CHANNEL_STRIDE], picture[layout.ROW_STRIDE], picture[layout.PIXEL_STRIDE]
    extent = (channels - 1) * strides[0] + (height - 1) * strides[1] + (width - 1) * strides[2] + 1
    data = carray(pointer(picture[layout.ADDRESS]), extent, np.uint8)
    if picture[layout.OPS_DONE]:
        return View(data, counting(height), counting(width), channels, strides[0], strides[1], strides[2])
    rows = _nearest_held(picture[layout.FULL_HEIGHT], picture[layout.TOP], height)
    columns = _nearest_held(picture[layout.FULL_WIDTH], picture[layout.LEFT], width)
    return View(data, rows, columns, channels, strides[0], strides[1], strides[2])


@allocating
def view_planes(planes: Bytes, channels: int, height: int, width: int) -> View:
    return View(planes, counting(height), counting(width), channels, height * width, width, 1)


@allocating
def with_maps(view: View, rows: Ints, columns: Ints) -> View:
    return View(view.data, rows, columns, view.channels, view.channel_stride, view.row_stride, view.pixel_stride)


@helper
def reaches_outside(op: Floats, height: int, width: int) -> bool:
    return op[0] == layout.WINDOW and (op[1] < 0 or op[2] < 0 or op[1] + op[3] > height or op[2] + op[4] > width)


@helper
def fold(i: int, length: int, border: int) -> int:
    """Where position `i`, which lies beyond an edge, takes its pixel from."""
    if border == layout.CONSTANT:
        return OUTSIDE
    if border == layout.EDGE or length == 1:
        return 0 if i < 0 else length - 1
    repeats_edge = 1 if border == layout.SYMMETRIC else 0
    period = 2 * (length - 1 + repeats_edge)
    i %= period
    return i if i < length else period - i - repeats_edge


@allocating
def remap(old: Ints, op: Floats, axis: int) -> Ints:
    """One axis's map after a WINDOW, FLIP or NEAREST operation. Axis 0 is the rows."""
    length = len(old)
    if op[0] == layout.SKIP or (op[0] == layout.FLIP and op[1 + axis] == 0):
        return old
    count = length if op[0] == layout.FLIP else int(op[(3 if op[0] == layout.WINDOW else 1) + axis])
    new = np.empty(count, np.int64)
    scale = length / count
    centre = scale * 0.5
    for i in range(count):
        if op[0] == layout.WINDOW:
            source = i + int(op[1 + axis])
            if not 0 <= source < length:
                source = fold(source, length, int(op[5]))
        elif op[0] == layout.FLIP:
            source = length - 1 - i
        elif op[3] == layout.PILLOW_NEAREST:
            source = int(centre)
            centre += scale  # Pillow adds up, and the rounding errors decide ties.
        else:
            shift = 0.5 if op[3] == layout.TORCH_NEAREST_EXACT else 0.0
            source = int(np.float32(i + shift) * (np.float32(length) / np.float32(count)))
        new[i] = OUTSIDE if source == OUTSIDE else old[min(source, length - 1)]
    return new


@helper
def _longest_run(columns: Ints) -> tuple[int, int, int]:
    """Start, end and direction of the longest stretch of neighbouring source columns."""
    best_start, best_end, best_direction, start, direction = 0, 0, 0, 0, 0
    for x in range(1, len(columns)):
        step = columns[x] - columns[x - 1]
        if abs(step) != 1 or columns[x] == OUTSIDE or columns[x - 1] == OUTSIDE:
            step = 0
        if step != direction:
            start, direction = x - 1, step
        if direction != 0 and x + 1 - start > best_end - best_start:
            best_start, best_end, best_direction = start, x + 1, direction
    return best_start, best_end, best_direction


@allocating
def to_planes(view: View, fill: int) -> Bytes:
    """The view's pixels, one plane after another. `fill` has a byte for each channel."""
    data, rows, columns = view.data, view.rows, view.columns
    height, width = len(rows), len(columns)
    start, end, direction = _longest_run(columns)
    if end - start == width == view.row_stride and direction == view.pixel_stride == 1:
        top, bottom, downwards = _longest_run(rows)
        whole = bottom - top == height and downwards == 1 and view.channels * height * width == len(data)
        if whole and (view.channels == 1 or view.channel_stride == height * width):
            return data
    step = direction * view.pixel_stride
    if end - start < BLOCK or not (abs(step) == 1 or abs(step) == 3 or abs(step) == 4):
        start = end = width

    planes = new_bytes(view.channels * height * width)
    for y in range(height):
        for c in range(view.channels):
            colour, to = fill >> 8 * c & 255, (c * height + y) * width
            if rows[y] == OUTSIDE:
                for x in range(width):
                    planes[np.uint64(to + x)] = colour
                continue
            row = c * view.channel_stride + rows[y] * view.row_stride
            if start < end:
                copy_run(data, row + peek(columns, start) * view.pixel_stride, step, planes, to + start, end - start)
            for k in range(width - (end - start)):
                x = k if k < start else k + end - start
                column = peek(columns, x)
                planes[np.uint64(to + x)] = (
                    colour if column == OUTSIDE else peek(data, row + column * view.pixel_stride)
                )
    return planes
