"""Numba loops over arrays. Nothing here knows about torch, Pillow or datasets.

Importing Numba takes a while, so `kernels.arena` and its like are imported when they are first used.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedline.kernels import arena as arena

_CALLED_FROM_PYTHON = ("arena", "counter", "identity", "render")


def __getattr__(name: str) -> ModuleType:
    if name not in _CALLED_FROM_PYTHON:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def load_all() -> None:
    """Load every kernel now, so that neither threads nor forked workers have to."""
    from feedline.kernels.jit import Kernel

    for name in _CALLED_FROM_PYTHON:
        for member in vars(__getattr__(name)).values():
            if isinstance(member, Kernel):
                member.load()
