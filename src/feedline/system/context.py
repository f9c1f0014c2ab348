"""What a loader lends to the user's code that it calls."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from feedline.system.meter import Meter


class Fetch(NamedTuple):
    cache: Callable[[], Any]  # gives the image cache, or None; it may be made only now
    meter: Meter


current_fetch: ContextVar[Fetch | None] = ContextVar("feedline_fetch", default=None)
