"""Saving a run of `fit`, and taking it up again."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from feedline.training import checkpoints, ranks
from feedline.training.checkpoints import BEST, LAST
from feedline.training.feeding import Feed
from feedline.training.history import History
from feedline.training.scoring import Sums


@dataclass
class Position:
    """How far a run has come."""

    history: History
    epochs: int
    length: int | None  # of an epoch, in batches
    batches: int = 0  # of this epoch
    steps: int = 0  # of the optimiser, in all epochs
    sums: Sums = field(default_factory=Sums)  # of this epoch, over all ranks

    @property
    def epoch(self) -> int:
        """The one under way, counted from 1."""
        return len(self.history) + 1


def checkpoint_to_resume(folder: str | os.PathLike[str] | None, resume: bool) -> dict[str, Any] | None:
    if folder is None:
        if resume:
            raise ValueError("resume=True needs checkpoints=, the folder of the run")
        return None
    folder = Path(folder).expanduser()
    if resume:
        return checkpoints.load(folder / LAST) if (folder / LAST).exists() else None
    if (folder / LAST).exists() or (folder / BEST).exists():
        raise FileExistsError(f"{folder} has an earlier run's checkpoints. Pass resume=True, or choose another folder")
    return None


class Saver:
    """Every rank calls each method, and the first one writes."""

    def __init__(
        self,
        folder: str | os.PathLike[str] | None,
        seconds_between: float,
        parts: dict[str, Any],
        feed: Feed,
        device: torch.device,
        constants: dict[str, Any],
    ) -> None:
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self._parts = {name: part for name, part in parts.items() if part is not None}
        self._feed, self._device, self._constants = feed, device, constants
        self._generator = getattr(feed.loader, "generator", None)
        self._seconds_between, self._saved_at = seconds_between, monotonic()
        self._random: dict[str, Any] | None = None
        self.saves_midway = self.folder is not None and feed.can_resume
        if self.folder is not None and ranks.rank() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def is_due(self) -> bool:
        return self.saves_midway and monotonic() - self._saved_at >= self._seconds_between

    def place(self) -> dict[str, Any]:
        """What the next batch will change."""
        loader = self._feed.loader.state_dict() if self._feed.can_resume else None
        return {"loader": loader, "random": ranks.gather(checkpoints.random_state(self._device, self._generator))}

    def save_last(self, position: Position, place: dict[str, Any] | None = None) -> None:
        if self.folder is not None:
            progress: dict[str, Any] = {
                "batches": position.batches,
                "steps": position.steps,
                "sums": list(position.sums),
            }
            progress["length"] = position.length
            self._write(LAST, list(self._parts), position, progress | (place or self.place()))
            self._saved_at = monotonic()

    def save_best(self, position: Position) -> None:
        self._write(BEST, ["model"], position, {})

    def _write(self, name: str, parts: list[str], position: Position, more: dict[str, Any]) -> None:
        if self.folder is not None and ranks.rank() == 0:
            states = {part: self._parts[part].state_dict() for part in parts}
            history = {"epoch": len(position.history), "history": list(position.history)}
            checkpoints.save(self.folder / name, checkpoints.plain(states | history | self._constants | more))

    def best_weights(self) -> dict[str, Any] | None:
        assert self.folder is not None
        best = self.folder / BEST
        return ranks.on_first(lambda: checkpoints.load(best)["model"] if best.exists() else None)

    def restore(self, saved: dict[str, Any], position: Position) -> None:
        if bool(saved.get("scheduler")) != ("scheduler" in self._parts):
            raise ValueError(f"the run in {self.folder} had {'a' if saved.get('scheduler') else 'no'} scheduler")
        for name, part in self._parts.items():
            if saved.get(name):
                part.load_state_dict(saved[name])
        position.history.extend(saved["history"])
        position.batches, position.steps, position.sums = saved["batches"], saved["steps"], Sums(*saved["sums"])
        if position.batches and not self._feed.can_resume:
            raise ValueError(
                f"the run in {self.folder} stopped within an epoch, where only feedline's loader can start"
            )
        was_alike = len(saved["random"]) == ranks.world_size()
        if position.batches and not (was_alike and saved["length"] == position.length):
            position.length = None  # The rest of this epoch is batched otherwise.
        if saved["loader"] is not None and self._feed.can_resume:
            self._feed.loader.load_state_dict(saved["loader"])
        if was_alike:
            checkpoints.restore_random_state(own := saved["random"][ranks.rank()], self._device, self._generator)
            self._random = own if position.batches else None

    def after_loader_starts(self) -> None:
        """Finding its place in an epoch again may have made the loader draw."""
        if self._random is not None:
            checkpoints.restore_random_state(self._random, self._device, self._generator)
            self._random = None
