"""Photos to time: generated ones, or copies of the user's."""

import itertools
import random
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from torchvision.datasets.folder import IMG_EXTENSIONS

from feedline.images.decode import Decoding, decode

EPOCH = 4000
_MOST_DECODED_BYTES = 3 * 10**9  # EPOCH photos of ImageNet's size fit; fewer large ones are taken.


def generate_photo(rng: np.random.Generator, width: int = 500, height: int = 375) -> Image.Image:
    """Detail at every scale, so that it compresses and decodes about as a photograph does."""
    pixels = np.full((height, width, 3), 128, np.float32)
    for cell, strength in ((128, 55), (24, 25), (5, 14), (2, 10)):
        noise = rng.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8)
        layer = np.asarray(Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC), np.float32)
        pixels += (layer - 128) * (strength / 74)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def generate_folder(root: Path, count: int = 64) -> None:
    rng = np.random.default_rng(0)
    for n in range(count):
        (folder := root / f"class{n % 4}").mkdir(parents=True, exist_ok=True)
        generate_photo(rng, *((500, 375) if n % 3 else (375, 500))).save(folder / f"{n}.jpg", quality=92)


def copy_epoch(
    source: Path, target: Path, count: int = EPOCH, most_decoded_bytes: int = _MOST_DECODED_BYTES
) -> tuple[int, list[Path]]:
    """Fill a class folder with copies under new names, so that a first epoch has no cache hits.

    Returns how many images it has, and the files that were left out because they do not decode.
    """
    paths = sorted(path for path in source.rglob("*") if path.suffix.lower() in IMG_EXTENSIONS and path.is_file())
    random.Random(0).shuffle(paths)
    (folder := target / "images").mkdir(parents=True)
    sizes: dict[Path, int] = {}
    unreadable: list[Path] = []
    for path in paths:
        if len(sizes) == count or sum(sizes.values()) > most_decoded_bytes:
            break
        try:
            sizes[path] = decode(path, Decoding()).pixels.size
        except Exception:
            unreadable.append(path)
    if not sizes:
        raise ValueError(f"{source} has no readable image ({', '.join(IMG_EXTENSIONS)})")
    count = max(min(count, most_decoded_bytes * len(sizes) // sum(sizes.values())), len(sizes))
    for n, path in enumerate(itertools.islice(itertools.cycle(sizes), count)):
        shutil.copyfile(path, folder / f"{n}{path.suffix}")
    return count, unreadable
