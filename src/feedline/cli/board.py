"""`feedline board`."""

import contextlib
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from feedline.cli.console import fail, out


def board(
    runs: Annotated[Path, typer.Argument(help="A run's folder, or one with runs in it.")] = Path("runs"),
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default, the first free from 6006.")] = None,
) -> None:
    """Start TensorBoard, for this machine only."""
    from feedline.training.serving import start_tensorboard

    if not runs.is_dir():
        fail(f"{runs} is not a folder. Make a run with feedline train or feedline.Board, or name its folder")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that TensorBoard's reader process is ended too
    try:
        address = start_tensorboard(runs, port)
    except OSError as error:
        fail(error)
    out.print(f"TensorBoard is at {address} (Ctrl-C stops it)")
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)
