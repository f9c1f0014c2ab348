"""A compiled stand-in for a transform."""

import functools
from typing import Any

from feedline.compiler.chain import Chain
from feedline.compiler.lowerings import LOWERINGS, Twin, flatten, walk
from feedline.compiler.watch import Watch


def has_compiled_steps(transform: Any) -> bool:
    return any(name in LOWERINGS for _, name in walk(transform))


def twin_of(transform: Any) -> Any:
    """An instance of the transform's class with the very same attributes, so a change to either shows in both."""
    if isinstance(transform, Twin) or next(walk(transform))[1] is None:
        return transform
    twin: Any = object.__new__(_twin_class(type(transform)))  # type: ignore[arg-type]
    for name, value in (("__dict__", vars(transform)), ("original", transform), ("_compiled", None)):
        object.__setattr__(twin, name, value)
    return twin


def _call(twin: Any, *inputs: Any, **named: Any) -> Any:
    if len(inputs) != 1 or named:
        return twin.original(*inputs, **named)
    if twin._compiled is None or twin._compiled[1].sees_change():
        object.__setattr__(twin, "_compiled", (Chain(flatten(twin.original)), Watch(twin.original)))
    return twin._compiled[0](inputs[0])


@functools.cache
def _twin_class(kind: type) -> type:
    members = {
        "__slots__": ("original", "_compiled"),
        "__module__": kind.__module__,
        "__call__": _call,
        "__reduce_ex__": lambda twin, protocol: (twin_of, (twin.original,)),
    }
    return type(kind.__name__, (Twin, kind), members)
