"""Using random generators, and leaving them as they were."""

import contextlib
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from feedline.sampling.randomness import is_generator, set_state, state_of
from feedline.system.reach import find_reachable


def generators(*roots: Any) -> list[Any]:
    """The three global generators, and any that these objects hold."""
    found = [torch.default_generator, np.random, random, *find_reachable(is_generator, *roots)]
    return list({id(each): each for each in found}.values())


def state_checksum(generator: Any) -> int:
    state = state_of(generator)
    with np.printoptions(threshold=2**20):
        return zlib.crc32(state.numpy().tobytes() if isinstance(state, torch.Tensor) else repr(state).encode())


def seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed + 1)
    random.seed(seed + 2)


@contextlib.contextmanager
def borrowed(*roots: Any, seed: int | None = 0) -> Iterator[None]:
    """Draw freely: afterwards every generator is where it was. The seed makes a report repeatable."""
    states = [(generator, state_of(generator)) for generator in generators(*roots)]
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices):
            if seed is not None:
                seed_all(seed)
            yield
    finally:
        for generator, state in states:
            set_state(generator, state)
