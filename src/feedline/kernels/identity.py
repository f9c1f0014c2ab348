"""The identities of many files in one call, without taking the GIL for each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.kernels import layout
from feedline.kernels.counter import mix
from feedline.kernels.jit import kernel
from feedline.kernels.layout import Bytes, Ints
from feedline.kernels.memory import INT32

UNKNOWN = -1  # as a size: the caller must ask the system itself
_AT_FDCWD, _STATX_BASIC_STATS = -100, 0x7FF
# Linux's `struct statx` is the same on every architecture. These count 8-byte words.
_WORDS, _INODE, _SIZE, _CHANGED, _MODIFIED = 32, 4, 5, 12, 14


@intrinsic
def _call_statx(typing: Any, function: Any, path: Any, answer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(INT32, [INT32, args[1].type, INT32, INT32, args[2].type])
        statx = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(statx, [INT32(_AT_FDCWD), args[1], INT32(0), INT32(_STATX_BASIC_STATS), args[2]])

    return types.int32(types.int64, types.uintp, types.uintp), emit


@kernel("void(uint8[::1], int64, int64[:, ::1])")
def fill_identities(paths: Bytes, statx: int, identities: Ints) -> None:
    """`paths` are each ended by a zero byte. `statx` is that function's address, or 0 where there is none."""
    answer = np.empty(_WORDS, np.int64)
    halves = answer.view(np.uint32)
    at = 0
    for identity in identities:
        start, digest = at, np.uint64(0)
        while paths[at]:
            digest = (digest ^ paths[at]) * np.uint64(0x100000001B3)
            at += 1
        at += 1
        identity[layout.PATH_HASH], identity[layout.SIZE] = mix(digest), UNKNOWN
        if statx and _call_statx(statx, paths[start:].ctypes.data, answer.ctypes.data) == 0:
            identity[layout.INODE], identity[layout.SIZE] = answer[_INODE], answer[_SIZE]
            identity[layout.MODIFIED] = answer[_MODIFIED] * 10**9 + halves[2 * _MODIFIED + 2]
            identity[layout.CHANGED] = answer[_CHANGED] * 10**9 + halves[2 * _CHANGED + 2]
