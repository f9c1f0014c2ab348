"""A hand-written dataset that reads a label file, trained with `fit`.

    python examples/label_file_dataset.py [labels.txt]

Each line of the file is a path and a class number. Without a file, some photos are generated.
"""

import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torchvision import transforms as T

import feedline


class ListedPhotos(feedline.Dataset):
    def __init__(self, label_file, transform=None):
        rows = [line.rsplit(maxsplit=1) for line in label_file.read_text("utf-8-sig").splitlines() if line.strip()]
        self.paths = [label_file.parent / path for path, _ in rows]
        self.targets = [int(label) for _, label in rows]  # split() stratifies by this, without opening a file.
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        # Unlike Image.open, this lets the loader take the pixels from its cache.
        image = feedline.open_image(self.paths[index])
        return self.transform(image) if self.transform else image, self.targets[index]


def main(label_file):
    torch.manual_seed(0)
    finish = [T.ToTensor(), T.Normalize([0.5] * 3, [0.25] * 3)]
    augment = T.Compose([T.Resize(40), T.RandomCrop(32), T.RandomHorizontalFlip(), *finish])
    plain = T.Compose([T.Resize(40), T.CenterCrop(32), *finish])
    photos = ListedPhotos(label_file)
    train, val = feedline.split(photos, [0.75, 0.25], transforms=[augment, plain])

    classes = max(photos.targets) + 1
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(144, classes)
    )
    loaders = feedline.DataLoader(train, batch_size=8, shuffle=True), feedline.DataLoader(val, batch_size=32)
    history = feedline.fit(model, *loaders, epochs=8, lr=0.005)
    print(f"validation accuracy: {history[-1]['val_accuracy']:.0%}")


def generate(folder):
    from feedline.bench.shapes import generate_shapes

    generate_shapes(folder, each=16)
    classes = sorted(path.name for path in folder.iterdir())
    lines = [f"{path.relative_to(folder)} {classes.index(path.parent.name)}" for path in sorted(folder.glob("*/*.jpg"))]
    (folder / "labels.txt").write_text("\n".join(lines))
    return folder / "labels.txt"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if len(sys.argv) > 1 else generate(Path(scratch)))
