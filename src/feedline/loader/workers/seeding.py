"""Seeding the random generators that a dataset's code may use."""

import random
import sys
from typing import Any

import numpy as np
import torch

from feedline.system.generators import is_generator
from feedline.system.reach import find_reachable

_GOLDEN, _LOW_32 = 0x9E3779B97F4A7C15, 2**32 - 1


def _is_pipeline(value: Any) -> bool:
    return any(str(kind.__module__).startswith("albumentations.") for kind in type(value).__mro__) and hasattr(
        value, "set_random_seed"
    )


def has_own_generator(*roots: Any) -> bool:
    """Such a dataset repeats under one seed only if each worker always gets the same batches."""
    found = find_reachable(lambda value: is_generator(value) or _is_pipeline(value), *roots)
    return any(map(is_generator, found))


class Seeder:
    def __init__(self, *roots: Any) -> None:
        pipelines = list(find_reachable(_is_pipeline, *roots)) if "albumentations" in sys.modules else []
        # Pipelines that the user gave one seed, to move in step, go on doing so.
        seeds = [getattr(pipeline, "_base_seed", getattr(pipeline, "seed", None)) for pipeline in pipelines]
        self._pipelines = [
            (pipeline, n if seed is None else seeds.index(seed))
            for n, (pipeline, seed) in enumerate(zip(pipelines, seeds, strict=True))
        ]

    def seed_worker(self, epoch_seed: int, worker: int) -> None:
        """As torch does."""
        random.seed(epoch_seed + worker)
        torch.manual_seed(epoch_seed + worker)
        np.random.seed(np.random.SeedSequence([worker, epoch_seed & _LOW_32, epoch_seed >> 32, 0]).generate_state(4))
        self._seed_pipelines(epoch_seed + worker)

    def seed_batch(self, epoch_seed: int, number: int) -> None:
        seed = (epoch_seed + (number + 1) * _GOLDEN) % 2**63
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        # All three are the Mersenne Twister, so one seed would give two of them the same numbers.
        np.random.seed((seed ^ seed >> 31) & _LOW_32)
        self._seed_pipelines(seed)

    def _seed_pipelines(self, seed: int) -> None:
        for pipeline, stream in self._pipelines:
            pipeline.set_random_seed((seed >> 7) + stream & _LOW_32)
