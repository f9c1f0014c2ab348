"""The folders that runs are kept in."""

import itertools
import time
from pathlib import Path

RUNS = Path("runs")


def new_run_folder(comment: str = "") -> Path:
    """Made here and now, so that runs that start in the same second each get their own."""
    name = time.strftime("%Y-%m-%d_%H-%M-%S") + comment
    RUNS.mkdir(exist_ok=True)
    attempts = itertools.count(2)
    folder = RUNS / name
    while True:
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            folder = RUNS / f"{name}_{next(attempts)}"
        else:
            return folder
