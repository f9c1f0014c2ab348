"""Makes report.png: paints some landscapes, spoils a few, checks them, and photographs the report with Chromium."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import datasets
from torchvision import transforms as T

import feedline

# The top of the sky, the horizon, the far ridge and the near one; how jagged the ridges are; how many to paint.
SCENES = {
    "alps": ([(40, 105, 200), (205, 228, 248), (225, 235, 250), (28, 52, 92)], 0.62, 64),
    "desert": ([(70, 160, 205), (255, 226, 176), (236, 168, 104), (140, 62, 34)], 0.3, 52),
    "forest": ([(120, 180, 205), (240, 244, 212), (128, 178, 140), (12, 58, 48)], 0.72, 47),
    "sunset": ([(62, 40, 120), (255, 160, 84), (196, 84, 112), (38, 18, 58)], 0.5, 41),
    "coast": ([(24, 130, 190), (250, 238, 220), (88, 196, 204), (6, 66, 116)], 0.2, 33),
    "night": ([(8, 14, 52), (84, 110, 186), (58, 70, 140), (8, 10, 30)], 0.55, 24),
}


def paint(rng, palette, roughness):
    width = int(rng.integers(300, 620))
    height = int(width * rng.choice([0.67, 0.75, 0.75, 1, 1.33]))
    top, horizon, far, near = np.array(palette) + rng.normal(0, 11, (4, 3))
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j][..., None]
    pixels = top + (horizon - top) * (y / 0.55).clip(0, 1)
    sun = np.hypot((x - rng.uniform(0.15, 0.85)) * width / height, y - rng.uniform(0.15, 0.4))
    pixels += ((255, 248, 225) - pixels) * (0.55 * np.exp(-sun * 6) + (0.06 - sun).clip(0) * 200).clip(0, 1)
    for depth in np.linspace(0, 1, 5):
        octaves = (
            np.interp(x[0], np.linspace(0, 1, 3 * 2**n), rng.normal(0, roughness**n, 3 * 2**n)) for n in range(6)
        )
        below = y - (0.45 + 0.4 * depth + 0.05 * sum(octaves))
        colour = far + (near - far) * depth
        pixels += (colour + (horizon - colour) * below.clip(0, 0.3) - pixels) * (below * height).clip(0, 1)
    return Image.fromarray((pixels + rng.normal(0, 1.5, pixels.shape)).clip(0, 255).astype(np.uint8))


def spoiled_landscapes(root):
    rng = np.random.default_rng(3)
    for name, (palette, roughness, count) in SCENES.items():
        for n in range(count):
            (folder := root / ("val" if n % 5 == 4 else "train") / name).mkdir(parents=True, exist_ok=True)
            paint(rng, palette, roughness).save(folder / f"{name}_{n:03}.jpg", quality=90)

    def copy(name, target, change):
        change(Image.open(root / "train" / name.partition("_")[0] / f"{name}.jpg")).save(root / target, quality=60)

    copy("alps_001", "val/alps/IMG_2041.jpg", ImageOps.mirror)
    copy("sunset_002", "val/sunset/IMG_2077.jpg", lambda image: image.reduce(2))
    copy("desert_003", "val/desert/IMG_2113.jpg", lambda image: image)
    copy("forest_005", "val/forest/IMG_2150.jpg", ImageOps.mirror)
    copy("coast_006", "train/alps/lake.jpg", lambda image: image.reduce(2))
    copy("forest_001", "train/forest/forest_001.jpg", lambda image: image.filter(ImageFilter.GaussianBlur(14)))


with tempfile.TemporaryDirectory() as scratch:
    spoiled_landscapes(root := Path(scratch))
    finish = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    augment = [T.RandomResizedCrop(224, (0.4, 1)), T.ColorJitter(0.2, 0.2, 0.2)]
    train = datasets.ImageFolder(root / "train", T.Compose(augment + finish))
    val = datasets.ImageFolder(root / "val", T.Compose([T.Resize(256), T.CenterCrop(224), *finish]))
    feedline.check(torch.utils.data.DataLoader(train, 32, shuffle=True), val).save(root / "report.html")
    picture = Path(__file__).with_suffix(".png").resolve()
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1160,1784", f"--screenshot={picture}"]
    subprocess.run(["chromium", *options, (root / "report.html").as_uri()], check=True, capture_output=True)
