"""Reading a torchvision transform's settings, which it accepts in many spellings."""

from numbers import Integral
from typing import Any

from torchvision.transforms import v2

from feedline.compiler.form import NotCompilable


def is_v2(transform: Any) -> bool:
    return isinstance(transform, v2.Transform)


def whole_numbers(name: str, value: Any, *lengths: int, least: int = 1) -> tuple[int, ...]:
    """One whole number, or a sequence of them with one of these lengths."""
    numbers = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(numbers) not in lengths or not all(isinstance(n, Integral) and int(n) >= least for n in numbers):
        raise NotCompilable(f"it has {name}={value!r}")
    return tuple(map(int, numbers))


def height_and_width(size: Any) -> tuple[int, int]:
    numbers = whole_numbers("size", size, 1, 2)
    return numbers[0], numbers[-1]
