"""Stepping through the Huffman-coded blocks of a JPEG scan without decoding them. No table or code is trusted."""

import numpy as np

from feedline.kernels.bits import MOST_BITS, bits_at, u64
from feedline.kernels.jit import helper, inlined
from feedline.kernels.layout import Array, Bytes
from feedline.kernels.memory import peek

TABLES, DC_TABLES, DC_SIZES = 8, 4, 12
BLOCK_BYTES = 272  # the most that a block can take, and a word to read at its end
BAD = -1

# Each table has a row in `codes`: what every QUICK-bit prefix means, then the code and length for each DC size.
_QUICK = 10
_ENCODINGS = 1 << _QUICK
ROW = _ENCODINGS + DC_SIZES


@inlined
def _meaning(table: int, length: int, symbol: int) -> int:
    """How many bits the symbol and its value take, how many coefficients it passes, and its value's size."""
    if table < DC_TABLES:
        return length + symbol | symbol << 16 if symbol < DC_SIZES else 0
    run, size = symbol >> 4, symbol & 15
    return length + size | (run + 1 if size or run == 15 else 64) << 8 | size << 16


@helper
def build_codes(header: Bytes, starts: Array, codes: Array) -> bool:
    """`starts[table]` is where in the header its sixteen counts are, or 0 if it is not used."""
    for table in range(TABLES):
        start = starts[table]
        if start == 0:
            continue
        if not 0 < start <= len(header) - 16:
            return False
        row, code, symbol_at = table * ROW, 0, start + 16
        for i in range(ROW):
            codes[row + i] = 0
        for length in range(1, 17):
            for _ in range(header[start + length - 1]):
                if code >> length or symbol_at >= len(header):
                    return False
                symbol = header[symbol_at]
                if length <= _QUICK:
                    for i in range(code << _QUICK - length, code + 1 << _QUICK - length):
                        codes[row + i] = _meaning(table, length, symbol)
                if table < DC_TABLES and symbol < DC_SIZES:
                    codes[row + _ENCODINGS + symbol] = code << 5 | length
                code, symbol_at = code + 1, symbol_at + 1
            code <<= 1
    return True


@helper
def _long_code(word: u64, header: Bytes, start: int, table: int) -> int:
    first, symbol_at = 0, start + 16
    for length in range(1, 17):
        code, count = np.int64(word >> u64(64 - length)), header[start + length - 1]
        if 0 <= code - first < count:
            return _meaning(table, length, header[symbol_at + code - first])
        first, symbol_at = first + count << 1, symbol_at + count
    return 0


@inlined
def _next_code(word: u64, header: Bytes, starts: Array, codes: Array, table: int) -> int:
    meaning = peek(codes, table * ROW + np.int64(word >> u64(64 - _QUICK)))
    return meaning if meaning else _long_code(word, header, starts[table], table)


@inlined
def read_block(
    plain: Bytes, position: int, header: Bytes, starts: Array, codes: Array, dc_table: int, ac_table: int
) -> tuple[int, int, int]:
    """The block's DC difference, where its AC codes start, and where it ends, or BAD.

    `plain` must have BLOCK_BYTES from `position` on.
    """
    word = bits_at(plain, position)
    meaning = _next_code(word, header, starts, codes, dc_table)
    if meaning == 0:
        return 0, 0, BAD
    length, size = meaning & 255, meaning >> 16
    value = int(np.int64(word >> u64(64 - length))) & (1 << size) - 1
    difference = value if size == 0 or value >> size - 1 else value + 1 - (1 << size)
    ac_start = position = position + length
    coefficient, spare = 1, 0
    while coefficient < 64:
        if spare < 16:  # Loading a word for every code would double the time from one to the next.
            word, spare = bits_at(plain, position), MOST_BITS
        meaning = _next_code(word, header, starts, codes, ac_table)
        if meaning == 0:
            return 0, 0, BAD
        length = meaning & 63
        word, spare, position = word << u64(length), spare - length, position + length
        coefficient += meaning >> 8 & 255
    return difference, ac_start, position


@inlined
def encode_dc(codes: Array, table: int, difference: int) -> tuple[u64, int]:
    """The bits for a DC difference, at the top of a word, and how many they are; 0 if it has no code."""
    size = 0
    while abs(difference) >> size:
        size += 1
    entry = codes[table * ROW + _ENCODINGS + size] if size < DC_SIZES else 0
    if entry == 0:
        return u64(0), 0
    length = (entry & 31) + size
    value = difference if difference >= 0 else difference + (1 << size) - 1
    return u64(entry >> 5 << size | value) << u64(64 - length), length
