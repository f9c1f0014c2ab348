"""Cutting a window out of a baseline JPEG without decoding the rest.

Most of a JPEG's decoding time is Huffman decoding, which cannot start in the middle. `index_scan` records where each
run of MCUs starts and the DC values there. `splice` copies a window's bits into a small valid JPEG, rewriting only
the DC codes that follow a gap. See `layout` for the index.
"""

import numpy as np

from feedline.kernels import layout
from feedline.kernels.bits import copy_bits, put_bits, stuff, u64, unstuff
from feedline.kernels.huffman import BAD, BLOCK_BYTES, DC_TABLES, ROW, TABLES, build_codes, encode_dc, read_block
from feedline.kernels.jit import allocating, helper, inlined, kernel
from feedline.kernels.layout import DC_BITS, ORIGIN_STEP, POSITION_BITS, Array, Bytes, Ints
from feedline.kernels.view import new_bytes

_FILE = "Array(uint8, 1, 'C', readonly=True)"
_INDEX = "int32[::1], uint8[::1], int64[::1]"  # facts, header, entries
_DC_LIMIT = 1024  # so that the difference of any two has a code


@inlined
def _tables_of(facts: Array, block: int) -> tuple[int, int, int]:
    """A block's component, DC table and AC table."""
    packed = facts[layout.JPEG_BLOCKS + block]
    return min(packed & 3, 2), packed >> 2 & 3, DC_TABLES + (packed >> 4 & 3)


@allocating
def _prepare(facts: Array, header: Bytes, entries: Ints) -> Array:
    """The Huffman codes, or nothing if the index does not hold together."""
    codes, starts = np.empty(TABLES * ROW, np.int32), facts[layout.JPEG_TABLES :]
    sound = len(facts) == layout.JPEG_FACTS and 0 < facts[layout.JPEG_BLOCK_COUNT] <= layout.MOST_BLOCKS
    if sound:
        rows, columns, per_run = facts[layout.JPEG_ROWS], facts[layout.JPEG_COLUMNS], facts[layout.JPEG_PER_RUN]
        sound = min(rows, columns, per_run) > 0 and facts[layout.JPEG_INTERVAL] > 0
        sound = sound and len(entries) == rows * -(-columns // per_run) + 1 and build_codes(header, starts, codes)
        for block in range(facts[layout.JPEG_BLOCK_COUNT]):
            _, dc_table, ac_table = _tables_of(facts, block)
            sound = sound and starts[dc_table] != 0 and starts[ac_table] != 0
    return codes if sound else codes[:0]


@allocating
def _zeros(count: int) -> Ints:
    numbers = np.empty(count, np.int64)
    for i in range(count):
        numbers[i] = 0
    return numbers


@helper
def _pad(plain: Bytes, length: int) -> None:
    for i in range(length, length + BLOCK_BYTES):
        plain[i] = 0


@inlined
def _pack(position: int, dc: Ints) -> int:
    entry = position
    for component in range(3):
        entry |= (dc[component] & (1 << DC_BITS) - 1) << POSITION_BITS + DC_BITS * component
    return entry


@inlined
def _unpack(entry: int, dc: Ints) -> int:
    for component in range(3):
        dc[component] = entry << 64 - POSITION_BITS - DC_BITS * (component + 1) >> 64 - DC_BITS
    return entry & (1 << POSITION_BITS) - 1


@kernel(f"boolean({_FILE}, {_INDEX}, int32[::1])")
def index_scan(scan: Bytes, facts: Array, header: Bytes, entries: Ints, origins: Array) -> bool:
    """Fill in `entries` and `origins`, and say whether the scan is in perfect order."""
    codes, starts = _prepare(facts, header, entries), facts[layout.JPEG_TABLES :]
    if len(codes) == 0 or 8 * len(scan) >> POSITION_BITS:
        return False
    columns, interval = facts[layout.JPEG_COLUMNS], facts[layout.JPEG_INTERVAL]
    count = facts[layout.JPEG_ROWS] * columns
    plain, state, restarts = new_bytes(len(scan) + BLOCK_BYTES), _zeros(len(facts)), _zeros(count // interval)
    for k in range(len(origins)):
        unstuff(scan, state, plain, min(k * ORIGIN_STEP, len(scan)), restarts)
        origins[k] = state[0]
    _pad(plain, state[1])

    dc, position, entry = _zeros(len(facts)), 0, 0
    for mcu in range(count):
        if mcu % columns % facts[layout.JPEG_PER_RUN] == 0:
            entries[entry], entry = _pack(position, dc), entry + 1
        if mcu and mcu % interval == 0:
            position, dc[0], dc[1], dc[2] = position + 7 & -8, 0, 0, 0
            if 8 * restarts[mcu // interval - 1] != position:
                return False
        for block in range(facts[layout.JPEG_BLOCK_COUNT]):
            component, dc_table, ac_table = _tables_of(facts, block)
            difference, _, position = read_block(plain, position, header, starts, codes, dc_table, ac_table)
            dc[component] += difference
            if not 0 <= position <= 8 * state[1] or not -_DC_LIMIT <= dc[component] < _DC_LIMIT:
                return False
    entries[entry] = _pack(position, dc)
    return bool(state[2] == (count - 1) // interval and position + 7 >> 3 == state[1])


@kernel(f"uint8[::1]({_FILE}, int64, {_INDEX}, UniTuple(int64, 4))")
def splice(part: Bytes, skipped: int, facts: Array, header: Bytes, entries: Ints, window: tuple[int, ...]) -> Bytes:
    """A JPEG of the window, still with the whole image's size in its header, or nothing if the bits do not fit.

    `part` is the scan from its unstuffed byte `skipped` on. `window` is the first and end row and run.
    """
    first_row, end_row, first_run, end_run = window
    codes, starts, nothing = _prepare(facts, header, entries), facts[layout.JPEG_TABLES :], new_bytes(len(facts))[:0]
    if len(codes) == 0:
        return nothing
    columns, per_run, interval = facts[layout.JPEG_COLUMNS], facts[layout.JPEG_PER_RUN], facts[layout.JPEG_INTERVAL]
    runs, blocks = -(-columns // per_run), facts[layout.JPEG_BLOCK_COUNT]
    if not (0 <= first_row < end_row <= facts[layout.JPEG_ROWS] and 0 <= first_run < end_run <= runs):
        return nothing
    plain, state = new_bytes(len(part) + BLOCK_BYTES), _zeros(len(facts))
    unstuff(part, state, plain, len(part), state[:0])
    _pad(plain, state[1])

    # A new DC code is at most four bytes longer than the old one.
    room = len(part) + 4 * blocks * min((end_row - first_row) * columns, 8 * len(part))
    out, written = new_bytes(room + 2 * BLOCK_BYTES), 0
    dc, dc_written = _zeros(len(facts)), _zeros(len(facts))
    for row in range(first_row, end_row):
        position = _unpack(entries[row * runs + first_run], dc) - 8 * skipped
        column, end = first_run * per_run, min(end_run * per_run, columns)
        while column < end:
            mcu = row * columns + column
            if mcu and mcu % interval == 0:
                position, dc[0], dc[1], dc[2] = position + 7 & -8, 0, 0, 0
            for block in range(blocks):
                if not 0 <= position <= 8 * state[1] or written > 8 * room:
                    return nothing
                component, dc_table, ac_table = _tables_of(facts, block)
                difference, ac_start, position = read_block(plain, position, header, starts, codes, dc_table, ac_table)
                dc[component] += difference
                word, length = encode_dc(codes, dc_table, dc[component] - dc_written[component])
                if position == BAD or length == 0:
                    return nothing
                put_bits(out, written, word)
                written = copy_bits(plain, ac_start, position, out, written + length)
                dc_written[component] = dc[component]
            column += 1

            # What follows is right as it is, up to the last run that starts by the next restart.
            restart = column + -(mcu + 1) % interval
            run = end_run if restart >= end else restart // per_run
            if min(run * per_run, end) > column:
                until = _unpack(entries[row * runs + run], dc) - 8 * skipped
                if not position <= until <= 8 * state[1] or written + until - position > 8 * room:
                    return nothing
                written = copy_bits(plain, position, until, out, written)
                position, column = until, min(run * per_run, end)
                dc_written[0], dc_written[1], dc_written[2] = dc[0], dc[1], dc[2]

    put_bits(out, written, ~u64(0))
    jpeg = new_bytes(len(header) + 2 * (written + 7 >> 3) + 2)
    for i in range(len(header)):
        jpeg[i] = header[i]
    length = stuff(out, written + 7 >> 3, jpeg, len(header))
    jpeg[length], jpeg[length + 1] = 0xFF, 0xD9
    return jpeg[: length + 2]
