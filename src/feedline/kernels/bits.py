"""Reading and writing a JPEG's stream of bits, which has a zero stuffed in after every 0xFF byte."""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.kernels.jit import helper, inlined
from feedline.kernels.layout import Bytes, Ints
from feedline.kernels.memory import element_pointer

u64 = np.uint64
MOST_BITS = 56  # that one word holds wherever in a byte they start
_WORD = ir.IntType(64)
_LOW_BITS, _LOW_SEVEN, _HIGH_BITS = (u64(0x0101010101010101 * byte) for byte in (0x01, 0x7F, 0x80))


def _word_at(context: Any, builder: Any, data_type: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(element_pointer(context, builder, data_type, data, at, 8), _WORD.as_pointer())


def _big_endian(builder: Any, word: Any) -> Any:
    return builder.bswap(word) if sys.byteorder == "little" else word


@intrinsic
def load_word(typing: Any, data: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _big_endian(builder, builder.load(_word_at(context, builder, data, *args), align=1))

    return types.uint64(data, types.int64), emit


@intrinsic
def store_word(typing: Any, data: Any, at: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(_big_endian(builder, args[2]), _word_at(context, builder, data, *args[:2]), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), emit


@inlined
def bits_at(data: Bytes, position: int) -> u64:
    """A word that starts with the bit at this position. Eight bytes must follow it."""
    return load_word(data, position >> 3) << u64(position & 7)


@inlined
def put_bits(data: Bytes, position: int, word: u64) -> None:
    """Write the word's bits from this position on. The next write replaces those that were not meant."""
    used = u64(position & 7)
    kept = u64(data[position >> 3]) >> (u64(8) - used) << (u64(8) - used) << u64(56)
    store_word(data, position >> 3, kept | word >> used)


@helper
def copy_bits(source: Bytes, start: int, end: int, target: Bytes, position: int) -> int:
    """Returns the position after the copy."""
    put_bits(target, position, bits_at(source, start))
    at, to = start + (-position & 7), position + 7 >> 3  # From here on whole bytes are written, and none is read back.
    while at < end:
        store_word(target, to, bits_at(source, at))
        at, to = at + MOST_BITS, to + MOST_BITS // 8
    return position + end - start


@intrinsic
def _leading_zeros(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctlz(args[0], ir.IntType(1)(0))


@inlined
def _copy_until_ff(source: Bytes, at: int, target: Bytes, to: int) -> int:
    """Copy a word, and say how many of its bytes come before any 0xFF."""
    word = load_word(source, at)
    store_word(target, to, word)
    return _leading_zeros((word & _LOW_SEVEN) + _LOW_BITS & word & _HIGH_BITS) >> 3


@helper
def unstuff(data: Bytes, state: Ints, plain: Bytes, until: int, restarts: Ints) -> None:
    """Go on copying `data` to `plain` up to `until`, or to a marker that ends the scan.

    `state` is the places in both and the count of restart markers, which are left out and noted in `restarts`.
    """
    at, length, seen = state[0], state[1], state[2]
    while length < until and at < len(data):
        if at + 8 <= len(data) and length + 8 <= until:
            clean = _copy_until_ff(data, at, plain, length)
            if clean == 8:
                at, length = at + 8, length + 8
                continue
            at, length = at + clean, length + clean
        if data[at] != 0xFF or (at + 1 < len(data) and data[at + 1] == 0):
            plain[length] = data[at]
            at += 1 + int(data[at] == 0xFF)
            length += 1
        elif at + 1 < len(data) and 0xD0 <= data[at + 1] <= 0xD7:
            if seen < len(restarts):
                restarts[seen] = length
            at, seen = at + 2, seen + 1
        else:
            break
    state[0], state[1], state[2] = at, length, seen


@helper
def stuff(plain: Bytes, length: int, data: Bytes, at: int) -> int:
    """Append `plain[:length]` to `data`, which must have room for twice that. Returns the new end."""
    i = 0
    while i < length:
        if i + 8 <= length:
            clean = _copy_until_ff(plain, i, data, at)
            if clean == 8:
                i, at = i + 8, at + 8
                continue
            i, at = i + clean, at + clean
        data[at], data[at + 1] = plain[i], 0
        at += 1 + int(plain[i] == 0xFF)
        i += 1
    return at
