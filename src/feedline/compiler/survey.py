"""Which steps of a chain are compiled, as far as can be told without running it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.compiler.form import Form, Kind, NotCompilable
from feedline.compiler.lowerings import flatten, stock_name
from feedline.compiler.segment import Segment


class Verdict(NamedTuple):
    name: str
    obstacle: str | None  # why it runs as Python
    certain: bool  # After a Python step, all depends on what that returns.


def survey(transform: Any, channels: int) -> Iterator[Verdict]:
    steps = flatten(transform)
    head = Segment(steps, Form(Kind.PILLOW, channels))
    for n, step in enumerate(steps):
        name = getattr(step, "__name__", type(step).__name__).lstrip("_")
        if n <= head.length:
            yield Verdict(name, head.obstacle if n == head.length else None, certain=True)
            continue
        try:
            stock_name(step)
        except NotCompilable as reason:
            yield Verdict(name, str(reason), certain=True)
        else:
            yield Verdict(name, None, certain=False)
