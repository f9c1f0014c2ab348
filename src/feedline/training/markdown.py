"""Markdown for TensorBoard's text tab, in which file and class names stay text."""

import re
from collections.abc import Iterable, Sequence


def plain(text: object) -> str:
    """Every mark that Markdown or HTML could act on becomes a character reference."""
    printable = str(text).encode(errors="replace").decode()
    return re.sub(r"[^\w ,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(printable.split()))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(plain, header), ["---"] * len(header), *(map(plain, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.encode(errors="replace").decode().splitlines())
