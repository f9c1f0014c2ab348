"""A small set of photos with something to learn, and with the faults that real sets have."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from feedline.bench.photos import generate_photo

# A polygon's corners and a colour for each class.
_SHAPES = {"ball": (48, (235, 200, 40)), "kite": (4, (215, 50, 50)), "sail": (3, (50, 100, 230))}
_WIDTH, _HEIGHT = 500, 375


def generate_shapes(root: Path, each: int = 50) -> None:
    rng = np.random.default_rng(0)
    for name, (corners, colour) in _SHAPES.items():
        (root / name).mkdir(parents=True)
        for n in range(each):
            photo = generate_photo(rng, _WIDTH, _HEIGHT)
            circle = rng.uniform(0.38, 0.62) * _WIDTH, rng.uniform(0.38, 0.62) * _HEIGHT, rng.uniform(80, 135)
            tint = (*(np.array(colour) + rng.integers(-45, 45, 3)).clip(0, 255).tolist(), 200)
            ImageDraw.Draw(photo, "RGBA").regular_polygon(circle, corners, rng.uniform(0, 360), tint)
            photo.save(root / name / f"{n:03}.jpg", quality=92)


def plant_faults(root: Path) -> dict[str, str]:
    """Returns what was done, by the code under which the doctor should report it."""
    (root / "ball" / "cut_short.jpg").write_bytes((root / "ball" / "000.jpg").read_bytes()[:9000])
    with Image.open(root / "kite" / "001.jpg") as photo:
        photo.reduce(2).save(root / "kite" / "001_small.jpg", quality=50)
    with Image.open(root / "sail" / "002.jpg") as photo:
        photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(root / "ball" / "misfiled.jpg")
    Image.new("RGB", (_WIDTH, _HEIGHT), (3, 2, 4)).save(root / "sail" / "lens_cap.jpg")
    with Image.open(root / "kite" / "003.jpg") as photo:
        turned = photo.transpose(Image.Transpose.ROTATE_90)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    turned.save(root / "kite" / "003.jpg", quality=92, exif=exif)
    return {
        "unreadable-file": "a download cut short",
        "duplicate": "a half-size copy",
        "label-conflict": "a mirrored copy in the wrong class",
        "low-information": "a black frame",
        "exif-rotation": "a photo stored on its side",
    }
