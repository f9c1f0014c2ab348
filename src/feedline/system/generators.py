"""The random generators of torch, NumPy and Python, handled alike."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from feedline.system.reach import find_reachable

GLOBALS = {"torch": torch.default_generator, "numpy": np.random, "python": random}
_SEEDS = 2**32


def is_generator(value: Any) -> bool:
    kinds = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def generators_within(*roots: Any) -> dict[str, Any]:
    """The global generators and those that the roots hold, under names that are the same in every run."""
    own = (found for found in find_reachable(is_generator, *roots) if found is not torch.default_generator)
    return GLOBALS | {f"generator {n}": found for n, found in enumerate(own)}


def draw_seed(generator: torch.Generator | None = None, device: str | None = None) -> int:
    """As torch's loader and samplers do. Without a generator, it comes from the global one of `device`."""
    place = device if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=place).random_(generator=generator))


def numpy_generator(generator: torch.Generator | None) -> np.random.Generator:
    """One that is seeded from torch's, so that `torch.manual_seed` decides what it gives."""
    return np.random.default_rng(draw_seed(generator, "cpu"))


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def seed_each(generators: Iterable[Any], seed: int) -> None:
    for n, generator in enumerate(generators):
        own = (seed + n * 0x9E3779B9) % _SEEDS
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(own)


@contextlib.contextmanager
def undisturbed(*roots: Any, seed: int | None = None) -> Iterator[None]:
    """Draw freely: afterwards the global generators, the GPUs' and the roots' own are where they were.

    With a seed, the global ones start from it.
    """
    generators = *generators_within(*roots).values(), *torch.cuda.default_generators
    states = list(map(state_of, generators))
    try:
        if seed is not None:
            seed_each(GLOBALS.values(), seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            set_state(generator, state)
