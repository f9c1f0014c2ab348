"""Class names and their numbers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from feedline.system.wording import some

UNLABELLED = -1


class KeptNumbers(list[str]):
    """Classes that are numbered by their own names, not by their places: -1 and 1, or 20417 and 90331."""


def class_names(classes: Iterable[Any]) -> list[str]:
    """The user's `classes=`, checked."""
    if isinstance(classes, str | set | frozenset | Mapping):
        raise TypeError(f"classes must be a list of names in the order of their numbers, not {type(classes).__name__}")
    names = KeptNumbers(classes) if isinstance(classes, KeptNumbers) else [str(name) for name in classes]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"classes has {some(repeated)} more than once")
    return names


def numbering(classes: list[str]) -> dict[str, int]:
    return {name: int(name) if isinstance(classes, KeptNumbers) else n for n, name in enumerate(classes)}
