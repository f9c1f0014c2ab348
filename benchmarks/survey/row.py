from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """A contender prepares, which is not timed, and returns the function to time."""

    name: str
    case: str
    ours: Callable
    others: dict[str, Callable]
    first_counts: bool = False  # whether the first call differs in kind, as a first epoch does


def calling(function, *arguments, **options):
    """A contender with nothing to prepare."""
    return lambda: lambda: function(*arguments, **options)


def drain(items):
    for _ in items:
        pass


def epochs_of(make_loader):
    """A contender whose every call is an epoch."""

    def prepare():
        loader = make_loader()
        return lambda: drain(loader)

    return prepare
