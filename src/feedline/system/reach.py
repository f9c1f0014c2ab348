"""Finding the objects that some user's code can get at, such as its random generators."""

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

_LIBRARIES = {"torch", "torchvision", "numpy", "feedline", "PIL", "pandas", *sys.stdlib_module_names}
_DEPTH, _LONGEST_CONTAINER, _MOST_VISITS = 8, 64, 20_000


def _is_users(value: Any) -> bool:
    return str(getattr(value, "__module__", None)).partition(".")[0] not in _LIBRARIES


def _referents(value: Any) -> list[Any]:
    """What code that has this value can reach in one step, leaving out the data itself."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(items) <= _LONGEST_CONTAINER else []
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        if not _is_users(value):
            return []
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        return [*cells, value.__defaults__, *map(value.__globals__.get, value.__code__.co_names)]
    if isinstance(value, type):
        return [member for kind in value.__mro__ if _is_users(kind) for member in vars(kind).values()]
    # Asking an object that has no __dict__ for one would run its __getattr__, and pydantic's raises.
    members = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None
    if isinstance(value, types.ModuleType) or type(members) is not dict:
        return []
    return [*vars(value).values(), type(value)]


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


def find_reachable(wanted: Callable[[Any], bool], *roots: Any) -> Iterator[Any]:
    """The nearest first, in an order that is the same for equal roots. It does not look inside what it finds."""
    seen: dict[int, Any] = {}
    level = list(roots)
    for _ in range(_DEPTH):
        following = []
        for value in level:
            if id(value) not in seen and type(value) not in (str, int, float) and len(seen) < _MOST_VISITS:
                seen[id(value)] = value
                if wanted(value):
                    yield value
                else:
                    following += _referents(value)
        level = following
