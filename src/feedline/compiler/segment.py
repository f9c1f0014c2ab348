"""A run of transforms that the kernel does in one go."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from feedline.compiler.form import Form, Kind, NotCompilable
from feedline.compiler.lowerings import lower
from feedline.compiler.program import Dice, Program, Step
from feedline.images.picture import NO_TABLE, Pictures, pillow_buffer, pillow_form, to_pillow
from feedline.kernels import layout
from feedline.kernels.layout import Floats, Ints
from feedline.kernels.render import render


@dataclass(frozen=True)
class FixedSteps:
    """The deterministic steps at the start of a segment, whose result the cache keeps."""

    steps: tuple[Step, ...]
    channels: int = field(compare=False)

    @functools.cached_property
    def key(self) -> str:
        return repr(self.steps)

    def plan(self, height: int, width: int) -> tuple[Floats, tuple[int, int, int]]:
        program = Program(self.steps, height, width)
        return program.single_table(), (self.channels, program.height, program.width)


class Segment:
    """As many of `transforms`, from the first on, as can be compiled for input of this form."""

    def __init__(self, transforms: Sequence[Any], form: Form) -> None:
        self.length = 0
        self.obstacle: str | None = None  # why the transform after the segment is not part of it
        lowered: list[tuple[Step, Form]] = []
        for transform in transforms:
            try:
                step, form = lower(transform, form)
            except NotCompilable as reason:
                self.obstacle = str(reason)
                break
            self.length += 1
            if step is not None:
                lowered.append((step, form))
        self.form = form
        self.steps = tuple(step for step, _ in lowered)
        self.random = any(step.random for step in self.steps)
        fixed = list(itertools.takewhile(lambda pair: not pair[0].random, lowered))
        self.prefix = FixedSteps(self.steps[: len(fixed)], fixed[-1][1].channels) if fixed else None
        self.pixel_bytes = form.channels * form.dtype.itemsize
        self._values = NO_TABLE if form.values is None else form.values.view(torch.uint8).numpy().reshape(-1)

    def plan(self, pictures: Pictures, dice: Dice) -> tuple[Floats, Ints]:
        """Each picture's operations, and each result's height and width."""
        heights, widths = pictures.table[:, layout.FULL_HEIGHT], pictures.table[:, layout.FULL_WIDTH]
        program = Program(self.steps, heights, widths, dice)
        sizes = np.empty((len(pictures), 2), np.int64)
        sizes[:, 0], sizes[:, 1] = program.height, program.width
        return program.table(len(pictures)), sizes

    def render_into(self, pictures: Pictures, ops: Floats, addresses: Ints, distant: bool = False) -> None:
        """Write each result, as a contiguous tensor of the form's dtype, at its address.

        `distant` says that it will have left the processor's caches by the time that anyone reads it.
        """
        render(pictures.table, ops, layout.DISTANT_PLANES if distant else layout.PLANES, self._values, addresses)

    def render_apart(self, pictures: Pictures, ops: Floats, sizes: Sequence[Sequence[int]]) -> list[Any]:
        """Each result as the object that torchvision would give."""
        channels = self.form.channels
        if self.form.kind is Kind.PILLOW:
            buffers = [pillow_buffer(channels, *size) for size in sizes]
            render(pictures.table, ops, pillow_form(channels), NO_TABLE, np.array([b.ctypes.data for b in buffers]))
            return list(map(to_pillow, buffers, pictures.infos or itertools.repeat({})))
        tensors = [torch.empty(channels, *size, dtype=self.form.dtype, device="cpu") for size in sizes]
        self.render_into(pictures, ops, np.array([tensor.data_ptr() for tensor in tensors]))
        return [*map(tv_tensors.Image, tensors)] if self.form.kind is Kind.TV_IMAGE else tensors
