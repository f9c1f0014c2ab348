"""Vectors as values in kernels, for the loops that LLVM will not vectorise by itself.

These are LLVM's portable vector types: it picks the instructions, whether AVX-512, AVX2, SSE or NEON.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from feedline.kernels.memory import INT32, element_pointer

LANES = 32
BLOCK = 16  # bytes that every processor can shuffle in one step
INT8 = ir.IntType(8)


class _Sums(types.Type):
    """LANES 32-bit integers."""

    def __init__(self) -> None:
        super().__init__("feedline.Sums")


SUMS = _Sums()
_SUMS_IR = ir.VectorType(INT32, LANES)


@register_model(_Sums)
class _SumsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _SUMS_IR)


def _shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    picks = list(order)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(picks))(picks))


def _splat(builder: Any, value: Any, count: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, INT32(0))
    return _shuffle(builder, single, single, [0] * count)


def _load(context: Any, builder: Any, array_type: Any, array: Any, at: Any, count: int) -> Any:
    place = element_pointer(context, builder, array_type, array, at, count)
    vector = ir.VectorType(context.get_data_type(array_type.dtype), count)
    return builder.load(builder.bitcast(place, vector.as_pointer()), align=1)


def _store(context: Any, builder: Any, array_type: Any, array: Any, at: Any, vector: Any, align: int = 1) -> Any:
    place = element_pointer(context, builder, array_type, array, at, vector.type.count)
    return builder.store(vector, builder.bitcast(place, vector.type.as_pointer()), align=align)


@intrinsic
def sums_of(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return SUMS(types.int32), lambda context, builder, signature, args: _splat(builder, args[0])


@intrinsic
def add_weighted(typing: Any, sums: Any, pixels: Any, at: Any, weight: Any) -> Any:
    """`sums + pixels[at:at + LANES] * weight`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = builder.zext(_load(context, builder, pixels, args[1], args[2], LANES), _SUMS_IR)
        return builder.add(args[0], builder.mul(wide, _splat(builder, args[3])))

    return SUMS(SUMS, pixels, types.int64, types.int32), emit


@intrinsic
def store_clipped(typing: Any, pixels: Any, at: Any, sums: Any, shift: Any) -> Any:
    """`pixels[at:at + LANES] = clip(sums >> shift, 0, 255)`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        levels = builder.ashr(args[2], _splat(builder, args[3]))
        for beyond, limit in (("<", _SUMS_IR([0] * LANES)), (">", _SUMS_IR([255] * LANES))):
            levels = builder.select(builder.icmp_signed(beyond, levels, limit), limit, levels)
        _store(context, builder, pixels, args[0], args[1], builder.trunc(levels, ir.VectorType(INT8, LANES)))
        return context.get_dummy_value()

    return types.void(pixels, types.int64, SUMS, types.int32), emit


@intrinsic
def transpose(typing: Any, source: Any, starts: Any, at: Any, target: Any, target_at: Any, stride: Any) -> Any:
    """`target[target_at + i * stride + lane] = source[starts[lane] + at + i]` for each lane and each i < BLOCK."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(lane: int) -> Any:
            start = builder.load(element_pointer(context, builder, starts, args[1], args[2].type(lane)))
            return _load(context, builder, source, args[0], builder.add(start, args[2]), BLOCK)

        # Each vector holds a row of two square blocks. Four rounds of zipping transpose both at once.
        rows = [_shuffle(builder, row(i), row(BLOCK + i), range(LANES)) for i in range(BLOCK)]
        half = BLOCK // 2
        zips = [
            [block + start + i + other for block in (0, BLOCK) for i in range(half) for other in (0, LANES)]
            for start in (0, half)
        ]
        for _ in range(4):
            rows = [_shuffle(builder, rows[i], rows[i + half], order) for i in range(half) for order in zips]
        for i, vector in enumerate(rows):
            offset = builder.add(args[4], builder.mul(args[5], args[5].type(i)))
            _store(context, builder, target, args[3], offset, vector)
        return context.get_dummy_value()

    return types.void(source, starts, types.int64, target, types.int64, types.int64), emit


STEPS = (1, 3, 4, -1, -3, -4)


@intrinsic
def copy_run(typing: Any, source: Any, at: Any, step: Any, target: Any, target_at: Any, count: Any) -> Any:
    """`target[target_at + i] = source[at + i * step]` for each i < count, given a step in STEPS and count >= BLOCK."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = args[1].type
        final = builder.sub(args[5], number(BLOCK))
        for known in STEPS:
            last = (BLOCK - 1) * known
            lowest = min(last, 0)
            with (
                builder.if_then(builder.icmp_signed("==", args[2], number(known))),
                cgutils.for_range_slice(builder, number(0), args[5], number(BLOCK)) as (i, _),
            ):
                i = builder.select(builder.icmp_signed("<", i, final), i, final)
                start = builder.add(args[1], builder.add(builder.mul(i, number(known)), number(lowest)))
                span = _load(context, builder, source, args[0], start, abs(last) + 1)
                picked = _shuffle(builder, span, span, (k * known - lowest for k in range(BLOCK)))
                _store(context, builder, target, args[3], builder.add(args[4], i), picked)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), emit


LINE = 16  # four-byte values in a cache line


@intrinsic
def stream_line(typing: Any, levels: Any, table: Any, target: Any, at: Any) -> Any:
    """`target[at + i] = table[levels[at + i]]` for each i < LINE, straight to memory without reading it first.

    `target[at]` must start a cache line, and `finish_streaming` must follow.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = args[3].type
        line = ir.VectorType(INT32, LINE)(ir.Undefined)
        for i in range(LINE):
            level = builder.load(element_pointer(context, builder, levels, args[0], builder.add(args[3], number(i))))
            value = builder.load(element_pointer(context, builder, table, args[1], builder.zext(level, number)))
            line = builder.insert_element(line, value, INT32(i))
        stored = _store(context, builder, target, args[2], args[3], line, align=4 * LINE)
        stored.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
        return context.get_dummy_value()

    return types.void(levels, table, target, types.int64), emit


@intrinsic
def finish_streaming(typing: Any) -> Any:
    """Make streamed lines visible to other threads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def fused_multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in float32, rounded once."""
    return types.float32(*[types.float32] * 3), lambda context, builder, signature, args: builder.fma(*args)
