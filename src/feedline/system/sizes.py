"""Numbers of bytes as people write them."""

import re

_PREFIXES = "kmgt"


def parse_size(text: str) -> int:
    """`"8GB"` is 8 * 1000 ** 3 bytes and `"8GiB"` is 8 * 1024 ** 3."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like '8GB', '1.5 GiB' or '500MB'")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** (_PREFIXES.index(prefix) + 1 if prefix else 0))


def format_size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"
