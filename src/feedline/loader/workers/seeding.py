"""Seeding the random generators that a dataset's code may use."""

import functools
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_LIBRARIES = ("torch", "torchvision", "numpy", "feedline", "PIL", "pandas", *sys.stdlib_module_names)
_DEPTH, _LONGEST_CONTAINER, _MOST_VISITS = 8, 64, 20_000
_GOLDEN, _LOW_32 = 0x9E3779B97F4A7C15, 2**32 - 1


def _is_pipeline(value: Any) -> bool:
    return any(str(kind.__module__).startswith("albumentations.") for kind in type(value).__mro__) and hasattr(
        value, "set_random_seed"
    )


def _is_users(value: Any) -> bool:
    return str(getattr(value, "__module__", None)).partition(".")[0] not in _LIBRARIES


def _referents(value: Any) -> list[Any]:
    """What code that has this value can reach in one step, leaving out the data itself."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(items) <= _LONGEST_CONTAINER else []
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        if not _is_users(value):
            return []
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        return [*cells, value.__defaults__, *map(value.__globals__.get, value.__code__.co_names)]
    if isinstance(value, type):
        return [member for kind in value.__mro__ if _is_users(kind) for member in vars(kind).values()]
    if isinstance(value, types.ModuleType | torch.Tensor) or type(getattr(value, "__dict__", None)) is not dict:
        return []
    return [*vars(value).values(), type(value)]


def reachable(*roots: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    level = list(roots)
    for _ in range(_DEPTH):
        following = []
        for value in level:
            if id(value) not in seen and type(value) not in (str, int, float) and len(seen) < _MOST_VISITS:
                seen[id(value)] = value
                yield value
                if not _is_pipeline(value):
                    following += _referents(value)
        level = following


def has_own_generator(*roots: Any) -> bool:
    """Such a dataset repeats under one seed only if each worker always gets the same batches."""
    return any(isinstance(value, GENERATORS) for value in reachable(*roots))


class Seeder:
    def __init__(self, *roots: Any) -> None:
        pipelines = (
            [value for value in reachable(*roots) if _is_pipeline(value)] if "albumentations" in sys.modules else []
        )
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
