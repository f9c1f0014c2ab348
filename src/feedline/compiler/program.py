"""Writing the table of operations for one image, or for many at once."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from feedline.kernels import layout
from feedline.kernels.counter import fill_uniform
from feedline.kernels.layout import Floats, Ints

Numbers = Any  # one number, or an array with one for each image


class Unsupported(Exception):
    """The kernels cannot take this input. The original code will: it has a result or an error of its own."""


class Dice:
    """Random numbers for some samples, which depend only on the seed and each sample's position in the epoch."""

    def __init__(self, seed: int, positions: Ints) -> None:
        self._seed, self._positions, self._drawn = seed, positions, 0

    def uniform(self, count: int) -> Floats:
        """`count` rows of numbers in [0, 1), with a column for each sample."""
        numbers = np.empty((count, len(self._positions)))
        fill_uniform(self._seed, self._positions, self._drawn, numbers)
        self._drawn += count
        return numbers


class Step:
    """A lowered transform. A random one draws its parameters in two ways, and `emit` takes either."""

    random: ClassVar[bool] = False
    computes: ClassVar[bool] = False  # Whether it is slow enough in torchvision to repay copying the pixels.

    def draw(self, height: Ints, width: Ints, dice: Dice) -> tuple[Numbers, ...]:
        """Parameters for many images, with torchvision's distribution."""
        return ()

    def draw_from_torch(self, height: int, width: int) -> tuple[Numbers, ...]:
        """Parameters for one image, taken from torch's generator by torchvision's own code."""
        return ()

    def emit(self, program: "Program", *parameters: Numbers) -> None:
        raise NotImplementedError


class Program:
    """Operations so far, and the size that they leave."""

    def __init__(self, steps: Iterable[Step], height: Numbers, width: Numbers, dice: Dice | None = None) -> None:
        self.height, self.width = height, width
        self.ops: list[tuple[Numbers, ...]] = []
        self.require((height > 0) & (width > 0))
        for step in steps:
            if not step.random:
                step.emit(self)
            elif dice is None:
                step.emit(self, *step.draw_from_torch(self.height, self.width))
            else:
                step.emit(self, *step.draw(self.height, self.width, dice))

    def require(self, condition: Numbers) -> None:
        if not (condition.all() if isinstance(condition, np.ndarray) else condition):
            raise Unsupported

    def add(self, *op: Numbers, size: tuple[Numbers, Numbers] | None = None) -> None:
        self.ops.append(op + (0,) * (layout.OP_FIELDS - len(op)))
        if size is not None:
            self.height, self.width = size
            self.require((self.height > 0) & (self.width > 0))

    def window(
        self, top: Numbers, left: Numbers, height: Numbers, width: Numbers, border: int = layout.CONSTANT, fill: int = 0
    ) -> None:
        self.add(layout.WINDOW, top, left, height, width, border, fill, size=(height, width))

    def table(self, count: int) -> Floats:
        """The operations of `count` images, as `render` takes them."""
        table = np.zeros((count, len(self.ops), layout.OP_FIELDS))
        for i, op in enumerate(self.ops):
            for field, value in enumerate(op):
                if isinstance(value, np.ndarray) or value:
                    table[:, i, field] = value
        return table

    def single_table(self) -> Floats:
        """`table(1)` where every parameter is one number, several times faster."""
        return np.array(self.ops, np.float64).reshape(1, -1, layout.OP_FIELDS)


def choose(condition: Numbers, chosen: Numbers, otherwise: Numbers) -> Numbers:
    """`np.where`, leaving single numbers as they are."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, chosen, otherwise)
    return chosen if condition else otherwise


def whole_below(limit: Numbers, uniform: Floats) -> Ints:
    return (uniform * limit).astype(np.int64)
