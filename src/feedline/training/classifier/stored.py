"""The runs and checkpoints that `feedline train` has left."""

import os
from pathlib import Path
from typing import Any

from feedline.training import checkpoints
from feedline.training.runs import RUNS


def description_in(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `feedline train` says of its run in a checkpoint, and the weights."""
    content = checkpoints.load(path)
    if not (description := (content.get("extra") or {}).get("classifier")):
        raise ValueError(f"{path} comes from fit, not from feedline train, so it names no model or preprocessing")
    return description, content["model"]


def latest_run(data: Path | None) -> Path | None:
    """The run under `runs/` that was saved last, of those on this data."""
    for file in sorted(RUNS.glob(f"*/{checkpoints.LAST}"), key=os.path.getmtime, reverse=True):
        try:
            settings = description_in(file)[0]["settings"]
        except ValueError:
            continue
        if data is None or settings["data"] == os.path.abspath(data):
            return file.parent
    return None
