"""Printing. Markup is off, so that file and class names stay text."""

from typing import NoReturn

import typer
from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

BAD_INPUT = 2


def fail(message: object) -> NoReturn:
    err.print(f"error: {message}", style="red")
    raise typer.Exit(BAD_INPUT)
