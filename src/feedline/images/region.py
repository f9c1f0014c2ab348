"""Which part of an image a program reads."""

import math

from feedline.kernels import layout

Box = tuple[int, int, int, int]  # top, left, bottom, right
Span = tuple[int, int]


def needed_box(ops: list[list[float]], height: int, width: int) -> Box:
    (top, bottom), (left, right) = _needed_span(ops, 0, height), _needed_span(ops, 1, width)
    return top, left, bottom, right


def _needed_span(ops: list[list[float]], axis: int, length: int) -> Span:
    """Along one axis, the positions that the result of `ops` depends on."""
    if not ops or ops[0][0] not in (layout.SKIP, layout.WINDOW, layout.FLIP, layout.NEAREST, layout.RESAMPLE):
        return 0, length
    (code, *arguments), rest = ops[0], ops[1:]
    if code in (layout.SKIP, layout.FLIP):
        start, end = _needed_span(rest, axis, length)
        return (length - end, length - start) if code == layout.FLIP and arguments[axis] else (start, end)
    if code == layout.WINDOW:
        start, end = (int(arguments[axis]) + at for at in _needed_span(rest, axis, int(arguments[2 + axis])))
        if (start < 0 or end > length) and arguments[4] in (layout.REFLECT, layout.SYMMETRIC):
            return 0, length
    else:
        scale = length / arguments[axis]
        reach = 1 + (code == layout.RESAMPLE) * (1 + arguments[2]) * max(scale, 1)
        start, end = _needed_span(rest, axis, int(arguments[axis]))
        start, end = math.floor(start * scale - reach), math.ceil(end * scale + reach)
    return min(max(start, 0), length - 1), max(min(end, length), 1)
