"""Phrases for messages."""

from collections.abc import Sequence
from typing import Any


def some(items: Sequence[Any], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(repr(items[n]) for n in range(min(len(items), most)))
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
