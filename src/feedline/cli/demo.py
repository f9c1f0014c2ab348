"""`feedline demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from feedline.cli.bench import bench
from feedline.cli.console import out


def demo(
    folder: Annotated[
        Path | None, typer.Argument(exists=True, file_okay=False, help="Your images. By default some are generated.")
    ] = None,
) -> None:
    """Race feedline's loader against torch's. Nothing is downloaded."""
    from feedline.bench.photos import generate_folder

    with tempfile.TemporaryDirectory(prefix="feedline-") as scratch:
        if folder is None:
            generate_folder(folder := Path(scratch))
        bench(folder, images=1500)
    out.print("\nIn your own code, change one line:\n\n    from feedline import DataLoader\n")
